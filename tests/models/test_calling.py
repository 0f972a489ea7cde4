"""Ordinary Flax modules on four devices, beside the same on one whole batch."""

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest

from hyperjax.experiment.registry import Component
from hyperjax.experiment.run.network import initial_variables
from hyperjax.models import Network, Training, calling

IMAGES = np.random.default_rng(0).random((8, 2, 2, 3), np.float32)
KEYS = jax.random.split(jax.random.key(1), 8)


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        return nn.BatchNorm(use_running_average=not train)(x).reshape(len(x), -1)


class Dropped(nn.Module):
    @nn.compact
    def __call__(self, x, deterministic=True):
        ones = jax.numpy.ones((len(x), 500))
        return jax.numpy.hstack([nn.Dropout(0.25)(ones, deterministic) for _ in range(2)])


def in_training(backbone, devices, mask=None):
    """The backbone's features and its new statistics, with the batch split over the devices."""
    network = Network(backbone, clip_radius=None)
    variables = initial_variables(network, IMAGES.shape[1:], jax.random.key(0))

    def apply(images, keys, mask):
        training = Training(keys, mask, "devices")
        options = {"rngs": calling.rngs(training), "mutable": "batch_stats"}
        return network.apply(variables, images, training, method="features", **options)

    split = jax.tree.map(lambda x: x.reshape(devices, -1, *x.shape[1:]), (IMAGES, KEYS, mask))
    features, updated = jax.jit(jax.vmap(apply, axis_name="devices"))(*split)
    return np.concatenate(features), jax.tree.map(lambda x: x[-1], updated)


def standardised(x):
    return ((x - x.mean((0, 1, 2))) / np.sqrt(x.var((0, 1, 2)) + 1e-5)).reshape(len(x), -1)


@pytest.mark.parametrize("count", [8, 5])
def test_batch_norm_is_over_all_devices_and_leaves_padding_out(count):
    features, updated = in_training(Normalised(), 4, None if count == 8 else np.arange(8) < count)
    np.testing.assert_allclose(features[:count], standardised(IMAGES[:count]), atol=1e-5)
    mean = updated["batch_stats"]["backbone"]["BatchNorm_0"]["mean"]
    np.testing.assert_allclose(mean, 0.01 * IMAGES[:count].mean((0, 1, 2)), rtol=1e-5)


def test_dropout_differs_by_example_and_layer_but_not_by_device():
    features, _ = in_training(Dropped(), 4)
    chex.assert_trees_all_equal(features, in_training(Dropped(), 1)[0])
    assert len(np.unique(features.reshape(16, 500), axis=0)) == 16
    assert np.mean(features == 0) == pytest.approx(0.25, abs=0.02)
    assert Network(Dropped()).apply({}, IMAGES).features.all()


def test_an_nnx_module_trains_over_all_devices_and_evaluates_without_dropout():
    nnx = pytest.importorskip("flax.nnx", exc_type=Exception)

    class Backbone(nnx.Module):
        def __init__(self, channels, rngs):
            self.norm, self.drop = nnx.BatchNorm(channels, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

        def __call__(self, x):
            return self.drop(self.norm(x).reshape(len(x), -1))

    backbone = Component("mine:Backbone", Backbone, {"channels": 3}).make(dtype="float32")
    features, updated = in_training(backbone, 4)
    kept = features != 0
    np.testing.assert_allclose(features[kept], 2 * standardised(IMAGES)[kept], atol=1e-5)
    assert 0.3 < kept.mean() < 0.7 and (kept[:2] != kept[2:4]).any()
    assert updated["batch_stats"]["backbone"]["norm"]["mean"].all()
    network = Network(backbone)
    outputs = network.apply(initial_variables(network, (2, 2, 3), KEYS[0]), IMAGES)
    np.testing.assert_allclose(outputs.features, IMAGES.reshape(8, -1), rtol=1e-4)
