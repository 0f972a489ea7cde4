import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hyperjax.manifolds import poincare
from hyperjax.primitives import enable_x64

ORIGIN, RIGHT = np.zeros(2), np.array([1.0, 0.0])


def test_a_long_tangent_lands_strictly_inside_with_finite_gradients():
    for size in 20, 1e30:
        x = poincare.expmap0(size * RIGHT, 1.0)
        assert 1 - 1e-6 < float(x[0]) < 1
    gradient = jax.jit(jax.grad(lambda v, c: poincare.dist0(poincare.expmap0(v, c), c), (0, 1)))
    assert all(np.isfinite(g).all() for g in gradient(20 * RIGHT, 1.0))
    assert_allclose(poincare.expmap0(poincare.clip(20 * RIGHT, 1.0), 1.0), [0.761594, 0], 1e-6)


def test_far_pairs_keep_their_distances():
    x = (1 - 2**-10) * RIGHT
    assert_allclose(poincare.dist(x, -x, 1.0), 15.248261, 1e-6)
    assert_allclose(poincare.dist(x, x[::-1], 1.0), 14.555114, 1e-6)


def test_a_tiny_distance_does_not_underflow():
    assert_allclose(poincare.dist(ORIGIN, 1e-30 * RIGHT, 1.0), 2e-30, 1e-6)


def test_a_point_outside_is_named_and_measures_nan():
    x = 1.2 * RIGHT
    with pytest.raises(ValueError, match=r"norm 1\.2.*radius 1$"):
        poincare.check(x, 1.0)
    with pytest.raises(ValueError, match=r"point \[1\] \(the first of 2 outside\) has norm 1,"):
        poincare.check([ORIGIN, RIGHT, np.nan * RIGHT], 1.0)
    poincare.check(x, 0.25)
    for other in ORIGIN, x[::-1], x:
        assert np.isnan(poincare.dist(x, other, 1.0))


@pytest.mark.parametrize("size", [1e20, 3e38])
def test_clip_survives_a_norm_that_overflows(size):
    assert_allclose(poincare.clip(size * np.array([0.6, -0.8]), 2.0), [1.2, -1.6], 1e-6)


def test_clip_of_arrays_that_the_compiler_knows():
    v = np.array([[0], [1e-30], [1e30]]) * RIGHT
    assert_allclose(jax.jit(lambda: poincare.clip(v, 1.0))(), v.clip(max=1), 1e-6)


def test_clip_is_the_identity_on_short_vectors():
    assert_array_equal(poincare.clip(0.3 * RIGHT, 1.0), np.float32(0.3 * RIGHT))
    jacobian = jax.jit(jax.jacrev(poincare.clip))
    for radius in 1.0, np.inf:
        assert_array_equal(jacobian(ORIGIN, radius), np.eye(2))


def test_derivatives_where_a_norm_is_zero():
    assert_array_equal(jax.jit(jax.jacrev(poincare.expmap0))(ORIGIN, 1.0), np.eye(2))
    for distance in poincare.sqdist, poincare.dist:
        assert_array_equal(jax.jit(jax.grad(distance))(RIGHT / 2, RIGHT / 2, 1.0), ORIGIN)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
def test_project_leaves_a_few_ulps(dtype):
    x = np.random.default_rng(0).normal(size=(64, 1000))
    x[0], x[1] = 1, 1e-4
    x = jnp.asarray(x, dtype)
    projected = poincare.project(x, 0.3)
    assert projected.dtype == dtype
    assert_array_equal(projected[1], x[1])
    radii = np.linalg.norm(np.float64(projected), axis=1) * np.float64(np.float32(0.3)) ** 0.5
    margins = (1 - np.delete(radii, 1)) / float(jnp.finfo(dtype).eps)
    assert margins.min() > 0.4 and margins.max() < 6
    assert_array_equal(poincare.project(projected, 0.3), projected)


def test_mirror_reflects_only_the_points_outside():
    x = np.float32([[0.1, 0.2], [0.6, 0.8], [0, 0.5]])
    inside, outside, boundary = poincare.mirror(x, 4.0)
    assert_array_equal(inside, x[0])
    assert_allclose(outside, x[1] / 4, 1e-6)
    assert 0.499999 < boundary[1] < 0.5


@pytest.mark.parametrize("c", [1e-12, 1.0, 1e8])
def test_a_step_of_any_length_ends_on_its_ray_at_the_boundary(c):
    v = np.float32([[1e9], [1e18], [1e27], [3e38]]) * np.float32([0.6, -0.8])
    for x in poincare.expmap0(v, c), poincare.project(v, c), poincare.expmap(ORIGIN, v, c):
        assert_allclose(x * c**0.5, [[0.6, -0.8]] * 4, 1e-6)


def test_the_hyperplane_through_the_origin():
    assert_allclose(poincare.dist_to_hyperplane(RIGHT / 2, ORIGIN, RIGHT, 1.0), 1.098612, 1e-6)
    assert_allclose(poincare.mlr_logits(RIGHT / 2, [ORIGIN], [RIGHT], 1.0), [2.197225], 1e-6)


def test_a_zero_normal_can_learn():
    def logit(a):
        return poincare.mlr_logits(RIGHT / 2, [ORIGIN], a, 0.0)[0]

    value, gradient = jax.jit(jax.value_and_grad(logit))(ORIGIN[None])
    assert value == 0
    assert_allclose(gradient, [2 * RIGHT])


def test_busemann_falls_at_unit_rate_however_far():
    lengths = np.array([[0.0], [0.1], [3.0], [100.0]])
    values = poincare.busemann_from_tangent(lengths * RIGHT, [RIGHT, -RIGHT], 0.5)
    assert_allclose(values, 2 * lengths * [-1, 1], 1e-6)
    flat = poincare.busemann_from_tangent(lengths * RIGHT, [RIGHT, -RIGHT], 0.0)
    assert_allclose(flat, values, 1e-6)


def test_riemannian_gradient_follows_a_learned_curvature():
    @jax.jit
    def factors(c):
        x = RIGHT / 2
        v = poincare.logmap0(x, c)
        on_ball = jax.value_and_grad(lambda x: poincare.riemannian_gradient(x, c)[0])(x)
        tangent = jax.value_and_grad(lambda v: poincare.riemannian_gradient_from_tangent(v, c)[0])(
            v
        )
        return on_ball[0], tangent[0] - v[0], on_ball[1][0], tangent[1][0]

    assert_allclose(factors(1.0), [0.5, 0, 0.140625, 0.140625], 2e-6)
    assert_allclose(factors(2.0), [0.5, 0, 0.0625, 0.0625], 2e-6)


def test_float64():
    with enable_x64():
        assert abs(poincare.dist(ORIGIN, RIGHT / 2, 0.1) - 1.008460609785948) < 1e-13
        assert_allclose(poincare.dist0((1 - 2.0**-45) * RIGHT, 1.0), np.log(2.0**46 - 1), 1e-14)
        assert poincare.dist0(np.float32(RIGHT / 2), np.float64(0.1)).dtype == jnp.float32


@pytest.mark.parametrize("c", [0.0, 0.3, 2.0])
def test_gyrovector_laws(c):
    rng = np.random.default_rng(0)
    x, y, z = poincare.expmap0(0.3 * rng.normal(size=(3, 50, 4)), c)
    r, s = rng.uniform(-1, 1, (2, 50))

    def add(x, y):
        return poincare.mobius_add(x, y, c)

    def times(r, x):
        return poincare.mobius_scalar_mul(r, x, c)

    def gyr(v):
        return poincare.gyration(x, y, v, c)

    laws = {
        "left cancellation": (add(-x, add(x, y)), y),
        "gyrocommutativity": (add(x, y), gyr(add(y, x))),
        "gyroassociativity": (add(x, add(y, z)), add(add(x, y), gyr(z))),
        "the loop property": (poincare.gyration(add(x, y), y, z, c), gyr(z)),
        "scalar distributivity": (times(r + s, x), add(times(r, x), times(s, x))),
        "scalar associativity": (times(r * s, x), times(r, times(s, x))),
        "isometry": (poincare.dist(add(z, x), add(z, y), c), poincare.dist(x, y, c)),
        "geodesics": (poincare.geodesic(2 * r, x, y, c), add(x, times(2 * r, add(-x, y)))),
    }
    for law, (left, right) in laws.items():
        assert_allclose(left, right, rtol=2e-5, atol=1e-5, err_msg=law)
