import functools
import re

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import serialization
from jax.experimental import checkify
from numpy.testing import assert_allclose, assert_array_equal

from hyperjax.manifolds import poincare
from hyperjax.optim import OnBall, riemannian_adam, riemannian_sgd, update_rows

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


@pytest.mark.parametrize(
    ("dtype", "start", "rate"),
    [(jnp.float32, 15.2, 0.01), (jnp.float32, 13, 0.002), (jnp.bfloat16, 5, 0.005)],
)
def test_steps_shorter_than_an_ulp_bring_a_point_back_at_their_pace(dtype, start, rate):
    direction = np.float32([0.6, 0.8])
    x = poincare.expmap0(jnp.asarray(start / 2 * direction, dtype), 1.0)
    moved = train(riemannian_adam(rate, b1=0, b2=0), OnBall(x), np.tile(1e6 * direction, (600, 1)))
    before, after = poincare.dist0(np.float32([x, moved.value]), 1.0)
    assert_allclose(before - after, 600 * rate, 0.15)


def test_a_point_with_no_gradient_stays_where_it_is():
    x = poincare.expmap0(GRADIENTS[:, 0] * np.arange(6)[:, None] / 2, 1.0).at[0].set(0.5)
    assert_array_equal(train(riemannian_adam(0.1), OnBall(x), np.zeros((20, 6, 3))).value, x)


@pytest.mark.parametrize(
    "optimiser",
    [riemannian_sgd(0.1, 0.9, weight_decay=0.1), optax.chain(optax.clip(1), riemannian_adam(0.1))],
)
def test_a_step_on_some_rows_is_the_full_step_on_them_and_leaves_the_rest(optimiser):
    @jax.jit
    def full(table, state, gradient):
        updates, state = optimiser.update(OnBall(gradient, 2), state, table)
        return optax.apply_updates(table, updates), state

    table = OnBall(GRADIENTS[:, 0] / 5, 2)
    table, state = before = full(table, optimiser.init(table), GRADIENTS[:, 1])
    rows, gradients = np.array([[5, 1], [-1, 1]]), GRADIENTS[:2]
    summed = np.zeros((6, 3), np.float32)
    np.add.at(summed, rows, gradients)
    touched = summed.any(axis=1, keepdims=True)
    expected = jax.tree.map(
        lambda old, new: np.where(touched, new, old) if new.ndim else new,
        before,
        full(table, state, summed),
    )
    result = jax.jit(functools.partial(update_rows, optimiser))(table, state, rows, gradients)
    chex.assert_trees_all_close(result, expected, atol=1e-6)


def test_a_step_on_some_rows_needs_no_second_table():
    optimiser, rows = riemannian_adam(0.1), np.arange(500)
    table = OnBall(jax.ShapeDtypeStruct((82_000, 10), np.float32))
    step = jax.jit(functools.partial(update_rows, optimiser), donate_argnums=(0, 1))
    lowered = step.lower(table, jax.eval_shape(optimiser.init, table), rows, np.ones((500, 10)))
    program = lowered.compile()
    assert program.memory_analysis().temp_size_in_bytes < 82_000 * 4
    assert not re.search(r"f32\[82000,\d+\]\S* copy\(", program.as_text())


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
    state = optimiser.init(params)
    for error, message, table, rows in [
        (IndexError, "row 2 is not in a table of 2", params, [0, 2]),
        (ValueError, r"of shape \(1, 3\), got \(2, 3\)", params, [0]),
        (TypeError, "integers", params, [True, False]),
        (ValueError, "one OnBall", START, [0, 1]),
    ]:
        with pytest.raises(error, match=message):
            update_rows(optimiser, table, state, np.array(rows), START)


def test_the_box_is_a_pytree_that_flax_can_save():
    params = {"p": OnBall(START, jnp.array(2.0))}
    blank = jax.tree.map(np.zeros_like, params)
    restored = serialization.from_bytes(blank, serialization.to_bytes(params))
    chex.assert_trees_all_equal(restored, params)
    assert restored["p"].c == 2


@pytest.mark.parametrize("row", [3, -4, 100])
def test_under_jit_a_row_past_either_end_moves_nothing_and_is_reported(row):
    table, optimiser = OnBall(jnp.zeros((3, 2))), riemannian_sgd(0.1)

    def step(rows):
        return update_rows(optimiser, table, optimiser.init(table), rows, jnp.ones((2, 2)))[0].value

    moved = jax.jit(step)(jnp.array([row, 1]))
    assert np.any(moved, axis=-1).tolist() == [False, True, False]
    checked = jax.jit(checkify.checkify(step))
    assert "not in a table of 3 rows" in checked(jnp.array([row, 1]))[0].get()
    assert checked(jnp.array([-3, 1]))[0].get() is None
