"""The three models describe one geometry."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from hyperjax.manifolds import klein, lorentz, poincare


def test_a_known_distance_in_each_model():
    x = np.array([[0, 0], [0.25, 0]])
    assert_allclose(poincare.dist(*x, 4.0), 0.549306, 1e-6)
    for model in klein, lorentz:
        assert_allclose(model.dist(*model.from_poincare(x, 4.0), 4.0), 0.549306, 1e-6)


@jax.jit
def equal_pairs(tangents, c):
    x, y = poincare.expmap0(tangents[:2], c)
    u, v = tangents[2:]
    (lx, ly), (lu, lv) = jax.jvp(
        lambda x: lorentz.from_poincare(x, c), (jax.numpy.stack([x, x]),), (tangents[2:],)
    )
    ly, kx = lorentz.from_poincare(y, c), klein.from_poincare(x, c)
    distance = poincare.dist(x, y, c)
    pairs = {
        "lorentz and back": (lorentz.to_poincare(lx, c), x),
        "klein and back": (klein.to_poincare(kx, c), x),
        "to klein either way": (klein.from_lorentz(lx, c), kx),
        "to lorentz either way": (klein.to_lorentz(kx, c), lx),
        "lorentz distance": (lorentz.dist(lx, ly, c), distance),
        "klein distance": (klein.dist(kx, klein.from_poincare(y, c), c), distance),
        "klein exponential": (klein.expmap0(2 * tangents[0], c), kx),
        "metric": (lorentz.inner(lx, lu, lv, c), poincare.inner(x, u, v, c)),
        "norm": (lorentz.norm(lx, lv, c), poincare.norm(x, v, c)),
    }
    # Against a tangent, the Riemannian gradient gives the directional derivative.
    for model, point, tangent in (poincare, x, v), (lorentz, lx, lv):
        gradient = point[::-1].clip(max=1)
        slope = model.inner(point, model.egrad_to_rgrad(point, gradient, c), tangent, c)
        pairs[f"gradient in {model.__name__}"] = slope, (gradient * tangent).sum(-1)
    return pairs


@pytest.mark.parametrize("c", [0.0, 0.3, 2.0])
def test_isometries(c):
    tangents = 0.25 * np.random.default_rng(0).normal(size=(4, 50, 3))
    for name, (left, right) in equal_pairs(tangents, c).items():
        assert_allclose(left, right, rtol=2e-5, atol=1e-5, equal_nan=False, err_msg=name)


def test_lorentz_resolves_a_ray_beyond_the_reach_of_the_ball():
    x, y = lorentz.expmap0([[0, 30, 0], [0, 31, 0]], 1.0)
    assert_allclose(lorentz.dist(x, y, 1.0), 1, 1e-5)
    assert_allclose(lorentz.dist(x, y * np.array([1, -1, 1]), 1.0), 61, 1e-6)


def test_the_hyperboloid_check():
    lorentz.check(lorentz.project([0.0, 3.0, 4.0], 0.5), 0.5)
    with pytest.raises(ValueError, match=r"time coordinate 5, .* c = 0\.5 needs 5\.19615"):
        lorentz.check([5.0, 3.0, 4.0], 0.5)


def test_every_feature_counts_on_the_way_to_the_hyperboloid_and_back():
    features = np.float32([[3, 0, 4], [0, 0, 0]])
    x = lorentz.from_features(features, 0.25)
    expected = [2 * np.cosh(2.5), *(2 * np.sinh(2.5) * features[0] / 5)]
    np.testing.assert_allclose(x, [expected, [2, 0, 0, 0]], 1e-6)
    np.testing.assert_allclose(lorentz.to_features(x, 0.25), features, 1e-6)
