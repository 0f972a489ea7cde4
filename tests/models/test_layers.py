import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hyperjax.models.batch_norm import BatchNorm
from hyperjax.models.layers import Training, relu_and_dropout, silu
from hyperjax.models.pooling import max_pool, overlapping_max_pool


def keys(count):
    return jax.random.split(jax.random.key(0), count)


def test_the_slope_of_silu_is_exact_to_rounding():
    x = np.concatenate([np.linspace(-30, 30, 601), [-500, 500]])
    sigmoid = 1 / (1 + np.exp(-x))
    found = jax.jit(jax.vmap(jax.grad(silu)))(np.float32(x))
    np.testing.assert_allclose(found, sigmoid * (1 + x * (1 - sigmoid)), rtol=0, atol=3e-6)


@pytest.mark.parametrize(
    ("shards", "mask"),
    [
        ([[0.0, 0.0], [2.0, 2.0]], None),
        ([[0.0, 2.0, 0.0], [2.0, 9.0, 9.0]], [[True, True, True], [True, False, False]]),
    ],
)
def test_batch_norm_takes_its_statistics_over_all_devices_without_padding(shards, mask):
    x = jnp.array(shards)[..., None, None, None]
    layer = BatchNorm(momentum=0.0)
    variables = layer.init(jax.random.key(0), x[0], None)

    def apply(x, mask):
        return layer.apply(variables, x, Training(keys(2), mask, "i"), mutable="batch_stats")

    y, updated = jax.pmap(apply, "i")(x, mask and jnp.array(mask))
    chex.assert_trees_all_equal(jax.tree.leaves(updated), [np.ones((2, 1))] * 2)
    np.testing.assert_allclose(y[:, 0].ravel(), [-1, 1], atol=1e-5)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_agrees_with_flax_on_one_device(training):
    x, weights = jax.random.normal(jax.random.key(1), (2, 5, 3, 3, 4)) * 2 + 1

    def value_and_grad(layer, mode):
        variables = layer.init(jax.random.key(0), x, mode)

        def total(params, x):
            y, _ = layer.apply(variables | {"params": params}, x, mode, mutable=True)
            return jnp.sum(y * weights)

        params = {"scale": jnp.array([1, -2, 0.5, 0]), "bias": jnp.arange(4.0)}
        return jax.jit(jax.value_and_grad(total, (0, 1)))(params, x)

    ours = value_and_grad(BatchNorm(), Training(keys(5)) if training else None)
    flax = value_and_grad(nn.BatchNorm(), not training)
    chex.assert_trees_all_close(ours, flax, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("training", [True, False])
def test_batch_norm_that_pools_first_equals_pooling_afterwards(training):
    x, mode = (
        jax.random.normal(jax.random.key(1), (3, 4, 6, 3)),
        Training(keys(3)) if training else None,
    )
    variables = BatchNorm().init(jax.random.key(0), x, None)

    def value_and_grad(layer, afterwards):
        def total(params, x):
            y, updated = layer.apply(variables | {"params": params}, x, mode, mutable="batch_stats")
            return jnp.sum(afterwards(y) ** 3), updated

        params = {"scale": jnp.array([1, -2, 0.5]), "bias": jnp.arange(3.0)}
        return jax.jit(jax.value_and_grad(total, (0, 1), has_aux=True))(params, x)

    first = value_and_grad(BatchNorm(pool=max_pool), lambda y: y)
    chex.assert_trees_all_close(first, value_and_grad(BatchNorm(), max_pool), rtol=1e-5, atol=1e-5)


def test_dropout_follows_the_example_and_the_layer():
    x, drop = jnp.ones((4, 10_001)), jax.jit(relu_and_dropout, static_argnums=(1, 3))
    whole = drop(x, 0.3, Training(keys(4)), 0)
    np.testing.assert_array_equal(whole[2:], drop(x[2:], 0.3, Training(keys(4)[2:]), 0))
    np.testing.assert_allclose([np.mean(whole == 0), whole.mean()], [0.3, 1], atol=0.01)
    for other in (whole[::-1], drop(x, 0.3, Training(keys(4)), 1), jnp.roll(whole, 1, 1)):
        np.testing.assert_allclose(np.mean((whole == 0) & (other == 0)), 0.09, atol=0.01)
    np.testing.assert_array_equal(relu_and_dropout(x, 0.3, None, 0), x)


def test_dropout_is_uncorrelated_at_every_distance():
    dropped = relu_and_dropout(jnp.ones((32, 2**15)), 0.5, Training(keys(32)), 3) - 1
    spectrum = np.abs(np.fft.rfft(dropped)) ** 2
    correlations = np.fft.irfft(spectrum.sum(0))[1:] / dropped.size
    assert np.abs(correlations).max() < 5.5 / np.sqrt(dropped.size)


@pytest.mark.parametrize("training", [True, False])
def test_dropout_follows_a_relu_that_keeps_nan(training):
    mode = Training(keys(1)) if training else None
    y = relu_and_dropout(jnp.array([[-1, 0, 2, jnp.nan]]), 1e-9, mode, 0)
    np.testing.assert_array_equal(y, [[0, 0, 2, np.nan]])


def test_max_pool_agrees_with_flax_on_odd_sizes_and_ties():
    x = jax.random.normal(jax.random.key(0), (2, 7, 5, 3)).at[0, :2, :2].set(1.0)

    def value_and_grad(pool):
        return jax.jit(jax.value_and_grad(lambda x: jnp.sum(pool(x) ** 3)))(x)

    flax = value_and_grad(lambda x: nn.max_pool(x, (2, 2), (2, 2)))
    chex.assert_trees_all_close(value_and_grad(max_pool), flax)


@pytest.mark.parametrize("shape", [(8, 7), (1, 2)])
def test_overlapping_max_pool_agrees_with_flax_on_ties_and_negative_values(shape):
    x = jnp.round(jax.random.normal(jax.random.key(0), (2, *shape, 3))) - 1

    def value_and_pullback(pool, x):
        y, backward = jax.vjp(pool, x)
        return y, backward(jnp.arange(1.0, y.size + 1).reshape(y.shape))

    run = jax.jit(value_and_pullback, static_argnums=0)
    flax = run(lambda x: nn.max_pool(x, (3, 3), (2, 2), [(1, 1)] * 2), x)
    chex.assert_trees_all_equal(run(overlapping_max_pool, x), flax)


def test_overlapping_max_pool_keeps_nan():
    x = jnp.zeros((1, 4, 4, 1)).at[0, 0, 1].set(jnp.nan)
    np.testing.assert_array_equal(overlapping_max_pool(x)[0, ..., 0], [[np.nan] * 2, [0, 0]])
