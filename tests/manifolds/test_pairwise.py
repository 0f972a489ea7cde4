import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hyperjax.manifolds import lorentz, poincare

pytestmark = pytest.mark.usefixtures("quick_compilation")


def point_sets():
    """Spread points; then with one close pair; then in clusters of every tightness."""
    rng = np.random.default_rng(0)
    scattered = rng.normal(size=(101, 32)) / 8
    one_pair = np.concatenate([scattered[:-1], scattered[:1] + 1e-6])
    clusters = scattered[rng.integers(5, size=101)] + np.logspace(-8, 0, 101)[:, None] * scattered
    return np.asarray(poincare.expmap0(np.stack([scattered, one_pair, clusters]), 1.0))


def test_a_known_close_pair():
    assert_allclose(poincare.pairwise_dist([[0.9, 0]], [[0.901, 0]], 1.0), [[0.010577]], 1e-4)


@pytest.mark.parametrize(("model", "dim"), [(poincare, 32), (lorentz, 32), (poincare, 5)])
def test_values_and_gradients_match_dist(model, dim):
    sets = point_sets()[..., :dim]
    sets = sets if model is poincare else lorentz.from_poincare(sets, 1.0)
    weights = np.random.default_rng(1).uniform(size=(101, 101))

    def with_gradients(function):
        def run(x, y):
            distances, pull = jax.vjp(function, x, y, 1.0)
            return distances, *pull(np.float32(weights))

        return jax.jit(run)

    fast = with_gradients(model.pairwise_dist)
    direct = with_gradients(lambda x, y, c: model.dist(x[:, None], y, c))
    for x, y in [(sets[0], sets[2] / 2), *zip(sets, sets, strict=True)]:
        (distances, *gradients), (expected, *slopes) = fast(x, y), direct(x, y)
        assert_allclose(distances, expected, rtol=1e-4, equal_nan=False)
        for got, want in zip(gradients, slopes, strict=True):
            assert_allclose(got, want, atol=1e-4 * np.abs(want).max(), equal_nan=False)
    assert_array_equal(np.diag(distances), 0)


def test_batches_broadcast_and_a_bad_point_spoils_only_its_own_pairs():
    x = point_sets()[:, :9].copy()
    y = x[2, :7].copy()
    x[0, 0], y[1], y[2] = 5, np.nan, 1e6
    expected = poincare.dist(x[:, :, None], y, 1.0)
    assert np.isnan(expected).sum() == 3 * 9 * 2 + 5
    assert_allclose(poincare.pairwise_dist(x, y, 1.0), expected, rtol=1e-4)


def test_second_derivatives():
    x = point_sets()[2, ::10, :17]

    def curvature(function):
        slope = jax.grad(lambda t, c: (function(t * x, x[1:] + 1e-3, c) ** 2).sum())
        return jax.jit(lambda *point: jax.jvp(slope, point, (1.0, 1.0)))(1.0, 0.0)

    expected = curvature(lambda x, y, c: poincare.dist(x[:, None], y, c))
    assert_allclose(curvature(poincare.pairwise_dist), expected, 1e-4, equal_nan=False)


@pytest.mark.parametrize("dim", [16, 512])
def test_the_gradient_needs_memory_for_pairs_only(dim):
    x = jax.ShapeDtypeStruct((2, 2048, dim), np.float32)
    gradient = jax.vmap(jax.grad(lambda x, y: poincare.pairwise_dist(x, y, 1.0).sum(), (0, 1)))
    memory = jax.jit(gradient).lower(x, x).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 12 * 4 * 2 * 2048**2
