import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import serialization
from numpy.testing import assert_allclose

from hyperjax.manifolds import poincare
from hyperjax.optim import OnBall, riemannian_adam, riemannian_sgd

SCHEDULE = optax.linear_schedule(0.1, 0.01, 5)
GRADIENTS = np.float32(np.random.default_rng(0).normal(size=(6, 2, 3)))
START = np.float32([[0.5, 0.1, -0.2], [0, 0, 0]])


def train(optimiser, params, gradients):
    """Step through arrays of gradients, giving each to every leaf."""

    def step(carry, gradient):
        params, state = carry
        tree = jax.tree.map(lambda x: gradient.astype(x.dtype), params)
        updates, state = optimiser.update(tree, state, params)
        return (optax.apply_updates(params, updates), state), None

    return jax.jit(lambda: jax.lax.scan(step, (params, optimiser.init(params)), gradients))()[0][0]


@pytest.mark.parametrize(
    ("optimiser", "expected"), [(riemannian_sgd, -0.024995), (riemannian_adam, -0.049958)]
)
def test_one_step_from_the_origin(optimiser, expected):
    moved = train(optimiser(0.1), OnBall(jnp.zeros(2)), np.array([[1.0, 0.0]]))
    assert_allclose(moved.value, [expected, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (riemannian_sgd, optax.sgd, {"momentum": 0.9}),
        (riemannian_sgd, optax.sgd, {"momentum": 0.9, "nesterov": True}),
        (riemannian_adam, optax.adam, {"b1": 0.8}),
    ],
)
def test_euclidean_leaves_match_optax(ours, theirs, options):
    params = {"dense": [START]}
    reference = optax.chain(optax.add_decayed_weights(0.3), theirs(SCHEDULE, **options))
    moved = train(ours(SCHEDULE, weight_decay=0.3, **options), params, GRADIENTS)
    chex.assert_trees_all_close(moved, train(reference, params, GRADIENTS), atol=1e-6)


@pytest.mark.parametrize("adam", [False, True])
def test_steps_follow_the_published_algorithms(adam):
    c, x, moment, second = 2.0, START, 0 * START, 0
    for t, gradient in enumerate(GRADIENTS, 1):
        gradient = poincare.egrad_to_rgrad(x, gradient + 0.3 * x, c)
        moment = 0.9 * moment + (0.1 if adam else 1) * gradient
        second = 0.999 * second + 0.001 * poincare.norm(x, gradient, c)[:, None] ** 2
        step = moment / (1 - 0.9**t) / np.sqrt(second / (1 - 0.999**t)) if adam else moment
        new = poincare.expmap(x, -SCHEDULE(t - 1) * step, c)
        x, moment = new, poincare.transport(x, new, moment, c)
    optimiser = riemannian_adam if adam else functools.partial(riemannian_sgd, momentum=0.9)
    moved = train(optimiser(SCHEDULE, weight_decay=0.3), OnBall(START, c), GRADIENTS)
    assert_allclose(moved.value, x, atol=5e-6)


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_huge_steps_stay_inside(dtype):
    gradients = np.random.default_rng(0).normal(size=(100, 200, 3))
    moved = train(riemannian_adam(50.0), OnBall(jnp.zeros((200, 3), dtype), 0.3), gradients)
    assert moved.value.dtype == dtype
    radii = np.linalg.norm(np.float64(moved.value), axis=1) * 0.3**0.5
    assert 0.98 < radii.max() < 1


def test_it_composes_with_clipping_accumulation_and_masks():
    optimiser = riemannian_sgd(SCHEDULE, momentum=0.9)
    params = {"free": OnBall(START), "frozen": OnBall(START)}
    labels = {name: OnBall(name) for name in params}
    chained = optax.chain(optax.clip(0.5), optimiser)
    masked = optax.partition({"free": chained, "frozen": optax.set_to_zero()}, labels)
    moved = train(optax.MultiSteps(masked, 2), params, GRADIENTS)
    means = GRADIENTS.reshape(3, 2, 2, 3).mean(axis=1).clip(-0.5, 0.5)
    expected = params | {"free": train(optimiser, OnBall(START), means)}
    chex.assert_trees_all_close(moved, expected, atol=1e-6)


def test_mistakes_are_named():
    optimiser, params = riemannian_adam(0.1), OnBall(START)
    with pytest.raises(ValueError, match="need the parameters"):
        optimiser.update(params, optimiser.init(params))
    with pytest.raises(ValueError, match=r"radius 0\.5"):
        optimiser.init(OnBall(START, c=4))


def test_the_box_is_a_pytree_that_flax_can_save():
    params = {"p": OnBall(START, jnp.array(2.0))}
    blank = jax.tree.map(np.zeros_like, params)
    restored = serialization.from_bytes(blank, serialization.to_bytes(params))
    chex.assert_trees_all_equal(restored, params)
    assert restored["p"].c == 2
