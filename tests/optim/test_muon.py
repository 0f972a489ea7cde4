import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from hyperjax.optim import muon


def by_singular_values(update):
    """Newton and Schulz's iteration is a polynomial in each singular value."""
    left, values, right = np.linalg.svd(update / np.linalg.norm(update), full_matrices=False)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


def descend(kernel, gradients, rate=0.2):
    optimiser = muon(rate)
    state, update = optimiser.init(kernel), jax.jit(optimiser.update)
    for gradient in gradients:
        updates, state = update(gradient, state, kernel)
        kernel = optax.apply_updates(kernel, updates)
    return kernel


@pytest.mark.parametrize("scale", [1e-25, 1.0, 1e25])
@pytest.mark.parametrize("shape", [(3, 3, 4, 6), (1, 1, 3, 8)])
def test_steps_follow_the_definition_at_any_scale_of_gradient(shape, scale):
    kernel, *gradients = np.random.default_rng(0).standard_normal((4, *shape), np.float32)
    expected, trace = np.float64(kernel).reshape(-1, shape[-1]), 0
    for step, gradient in enumerate(np.float64(gradients).reshape(3, -1, shape[-1])):
        trace = 0.6 * trace + gradient
        expected *= np.sqrt(shape[-1]) / np.linalg.norm(expected)
        expected -= 0.2 / (1 + step) * by_singular_values(gradient + 0.6 * trace)
    found = descend(kernel, np.float32(scale) * np.stack(gradients), lambda step: 0.2 / (1 + step))
    np.testing.assert_allclose(found, expected.reshape(shape), atol=1e-5)


def test_zeros_stay_zeros():
    zeros = np.zeros((3, 2), np.float32)
    np.testing.assert_array_equal(descend(zeros, [zeros]), zeros)


def test_a_vector_is_refused():
    with pytest.raises(ValueError, match=r"not for the shape \(3,\)"):
        descend(np.ones(3), [np.ones(3)])


@pytest.mark.parametrize("iterations", [3, 9])
def test_the_step_survives_the_rounding_of_tensor_cores(iterations):
    """In bfloat16 throughout, which rounds more than they do, on a gradient of low rank."""
    random = np.random.default_rng(0)
    gradient = random.standard_normal((200, 4)) @ random.standard_normal((4, 32))
    gradient = jnp.asarray(gradient + 0.01 * random.standard_normal((200, 32)), jnp.bfloat16)
    optimiser, kernel = muon(1.0, iterations=iterations), jnp.eye(200, 32, dtype=jnp.bfloat16)
    step, _ = optimiser.update(gradient, optimiser.init(kernel), kernel)
    singular = np.linalg.svd(np.float32(step), compute_uv=False)
    assert 0.6 < singular[3] < singular[0] < 1.3
