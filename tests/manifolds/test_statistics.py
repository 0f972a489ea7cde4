import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from hyperjax.manifolds import klein, lorentz, poincare

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)


def into(model, x, c):
    return x if model is poincare else model.from_poincare(x, c)


def test_a_known_midpoint():
    assert_allclose(poincare.einstein_midpoint([[0, 0], [0.8, 0]], 1.0), [0.5, 0], 1e-6)


@pytest.mark.parametrize("model", [poincare, lorentz, klein])
def test_weights_count_points(model):
    @jax.jit
    def both(x):
        x = into(model, x, 2.0)
        weighted = model.einstein_midpoint(x, 2.0, np.array([[2, 1, 0], [-1, 1, 1]]))
        return weighted, model.einstein_midpoint(x[np.array([0, 0, 1])], 2.0)

    (weighted, negative), repeated = both(np.array([[0.5, 0.1], [-0.2, 0.6], [0.3, 0.3]]))
    assert_allclose(weighted, repeated, 2e-6)
    assert np.isnan(negative).all()


@pytest.mark.parametrize(
    ("model", "mean"),
    [(poincare, "frechet_mean"), *((m, "einstein_midpoint") for m in (poincare, lorentz, klein))],
)
def test_a_mean_with_no_weight_is_the_origin_with_finite_gradients(model, mean):
    def distance(x, weights):  # An empty class beside a full one.
        means = getattr(model, mean)(x, 2.0, weights)
        return model.dist(means, x[0], 2.0).sum(), model.dist0(means, 2.0)

    x = into(model, np.array([[0.5, 0.1], [-0.2, 0.6]]), 2.0)
    gradient = jax.jit(jax.grad(distance, (0, 1), has_aux=True))
    gradients, radii = gradient(x, np.array([[0.0, 0.0], [1.0, 2.0]]))
    assert radii[0] == 0 < radii[1]
    assert all(np.isfinite(g).all() for g in gradients)


@pytest.mark.parametrize("model", [poincare, lorentz])
def test_the_frechet_mean_of_two_points_is_on_their_geodesic(model):
    ends = np.array([[[0.3, 0.1], [-0.2, 0.5]], [[0.9999, 0], [0, -0.999]], [[0.1, 0.2]] * 2])
    x = into(model, ends, 1.0)
    expected = model.geodesic(0.25, x[:, 0], x[:, 1], 1.0)
    errors = np.linalg.norm(model.frechet_mean(x, 1.0, [3, 1]) - expected, axis=1)
    assert (errors < 2e-5 * np.linalg.norm(expected, axis=1)).all()


def test_the_frechet_mean_is_stationary_and_so_are_its_derivatives():
    rng = np.random.default_rng(0)
    x, dx = np.float32(rng.uniform(-0.5, 0.5, (2, 7, 3)))

    def pull(t, c):  # Identically zero, if the mean and its derivatives are right.
        points = x + t * dx
        return poincare.logmap(poincare.frechet_mean(points, c), points, c).mean(axis=0).sum()

    def derivatives(c):
        return jax.jvp(jax.value_and_grad(pull, (0, 1)), (0.0, c), (1.0, 1.0))

    derivatives = jax.jit(derivatives)
    for c in 0.0, 1.0:
        assert_allclose(jax.tree.leaves(derivatives(c)), 0, atol=5e-6)


def test_the_wrapped_normal_integrates_to_one_and_matches_its_samples():
    c, mean, scale = 0.7, np.array([0.4, -0.2]), np.array([0.9, 0.4])
    axis, step = np.linspace(-1.2, 1.2, 400, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    grid = grid[c * np.sum(grid**2, axis=1) < 0.999]
    volume = (2 * step / (1 - c * np.sum(grid**2, axis=1))) ** 2
    mass = np.exp(poincare.wrapped_normal_log_prob(grid, mean, scale, c)) * volume
    assert_allclose(mass.sum(), 1, 1e-3)
    samples = np.asarray(poincare.wrapped_normal_sample(KEY, mean, scale, c, (100_000,)))
    assert_allclose(samples.mean(axis=0), mass @ grid, atol=3e-3)
    assert_allclose(np.cov(samples.T), np.cov(grid.T, aweights=mass, ddof=0), atol=2e-3)


def test_the_wrapped_normal_is_the_same_on_the_hyperboloid():
    def draw(model, mean):
        mean = into(model, mean, 0.5)
        x = model.wrapped_normal_sample(KEY, mean, 0.8, 0.5, (5,))
        return x, model.wrapped_normal_log_prob(x, mean, 0.8, 0.5)

    mean = np.array([[0.4, -0.2, 0.7], [0, 0, 0]])
    (x, density), (y, same) = (
        jax.jit(draw, static_argnums=0)(m, mean) for m in (poincare, lorentz)
    )
    assert x.shape == (5, 2, 3)
    assert_allclose(lorentz.to_poincare(y, 0.5), x, atol=1e-6)
    assert_allclose(same, density, 1e-5)
