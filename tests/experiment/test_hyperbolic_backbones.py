"""Fully hyperbolic backbones train, resume and evaluate as any other does."""

import shutil

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest

from hyperjax.config import default_config, override
from hyperjax.experiment import Settings, evaluate, load, train_and_evaluate
from hyperjax.models import Training, calling
from hyperjax.nn import PoincareBatchNorm

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.mark.parametrize("backbone", ["poincare_resnet20", "lorentz_resnet18"])
def test_it_learns_at_the_default_rates_on_any_devices(
    backbone, tiny_data, command, tmp_path, read
):
    settings = {"data.path": str(tiny_data), "model.backbone": backbone, "model.width": 4}
    settings |= {"train.steps": 40, "train.batch_size": 16, "train.log_every": 1}
    settings |= {"train.checkpoint_every": 30, "train.warmup": 0.2}
    config, four, one = override(default_config(), settings), tmp_path / "four", tmp_path / "one"
    _, results = train_and_evaluate(config, four)
    assert results["test_accuracy"] > 0.9
    assert (
        evaluate(four, Settings(["accuracy"]))["accuracy"].values["top1"]
        == results["test_accuracy"]
    )

    shutil.copytree(four, one, ignore=shutil.ignore_patterns("40"))
    assert "Resuming from step 30" in command("train.py", f"--workdir={one}").finish()
    np.testing.assert_allclose(read(one, "loss"), read(four, "loss"), rtol=1e-2)
    assert read(one, "loss")[30] == pytest.approx(read(four, "loss")[30], rel=1e-4)
    chex.assert_trees_all_close(load(one).variables, load(four).variables, atol=1e-2)


def test_a_normalisation_in_ones_own_backbone_spans_the_devices_and_skips_padding():
    class Own(nn.Module):
        @nn.compact
        def __call__(self, x, train=False):
            return PoincareBatchNorm(not train)(x)

    class Caller(nn.Module):
        @nn.compact
        def __call__(self, x, training=None):
            return calling.call(Own(), training, x)

    def train(x, training):
        return Caller().apply(variables, x, training, mutable="batch_stats")[0]

    x = np.float32(np.random.default_rng(0).uniform(-0.5, 0.5, (8, 3)))
    variables, keys = (
        jax.jit(Caller().init)(jax.random.key(0), x),
        jax.random.split(jax.random.key(0), 8),
    )
    shards = jax.vmap(lambda x, *rest: train(x, Training(*rest, "devices")), axis_name="devices")
    found = jax.jit(shards)(
        x.reshape(4, 2, 3), keys.reshape(4, 2), (np.arange(8) < 5).reshape(4, 2)
    )
    np.testing.assert_allclose(
        found.reshape(8, 3)[:5], jax.jit(train)(x[:5], Training(keys[:5])), 1e-5
    )
