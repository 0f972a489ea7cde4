"""The training state, and the pure step that advances it on one device."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from hyperjax.parallel import AXIS

Metrics = dict[str, Array]
Variables = dict[str, Any]
Loss = Callable[[Variables, PyTree], tuple[Array, tuple[Variables, Metrics]]]


class State(NamedTuple):
    step: Array  # how many have been taken
    key: Array  # raw key data; here rather than in the program, so that seeds share one compilation
    variables: Variables  # "params", and the collections that the loss updates
    optimizer: optax.OptState
    average: Variables | None

    @property
    def weights(self) -> Variables:
        """The variables to evaluate."""
        return self.variables if self.average is None else self.average


Step = Callable[[State, PyTree, PyTree], tuple[State, Metrics]]


def initial_state(
    key: Array, variables: Variables, optimizer: optax.GradientTransformation, averaged: bool
) -> State:
    return State(
        step=jnp.int32(0),
        key=jax.random.key_data(key),
        variables=variables,
        optimizer=optimizer.init(variables["params"]),
        average=variables if averaged else None,
    )


def make_step(
    draw_batch: Callable[[PyTree, PyTree, Array], PyTree],
    loss: Loss,
    optimizer: optax.GradientTransformation,
    average_decay: float = 0.0,
    watched: Callable[[PyTree], PyTree] = lambda gradients: gradients,
) -> Step:
    """A function from (state, resident data, this step's inputs) to (state, metrics).

    `average_decay` is that of an exponential moving average (EMA) of the weights. `watched` picks
    the gradients whose norm is logged.
    """

    def step(state: State, resident: PyTree, inputs: PyTree) -> tuple[State, Metrics]:
        key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
        batch = draw_batch(resident, inputs, key)
        params = state.variables["params"]
        (value, (updated, metrics)), gradients = jax.value_and_grad(
            lambda params: loss({**state.variables, "params": params}, batch), has_aux=True
        )(params)
        gradients, metrics = jax.lax.pmean((gradients, {"loss": value, **metrics}), AXIS)
        metrics["gradient_norm"] = optax.tree.norm(watched(gradients))

        updates, optimizer_state = optimizer.update(gradients, state.optimizer, params)
        variables = {**state.variables, **updated, "params": optax.apply_updates(params, updates)}
        average = state.average
        if average is not None:
            # A short memory at first, so that the random initial weights are soon forgotten.
            decay = jnp.minimum(average_decay, state.step / (state.step + 10))
            average = optax.incremental_update(variables, average, 1 - decay)
        return State(state.step + 1, state.key, variables, optimizer_state, average), metrics

    return step


def make_dispatch(step: Step) -> Callable[..., tuple[State, Metrics, Array]]:
    """Take a step for each leading row of the inputs, and share any host's stop signal.

    Steps past `last` are discarded, so that a short dispatch needs no program of its own.
    """

    def dispatch(
        state: State, resident: PyTree, inputs: PyTree, last: Array, signal: Array
    ) -> tuple[State, Metrics, Array]:
        def advance(state: State, row: PyTree) -> tuple[State, Metrics]:
            new, metrics = step(state, resident, row)
            return optax.tree.where(state.step < last, new, state), metrics

        if len(jax.tree.leaves(inputs)[0]) > 1:
            state, metrics = jax.lax.scan(advance, state, inputs)
        else:  # On a CPU, convolutions inside a loop are many times slower.
            state, metrics = step(state, resident, jax.tree.map(lambda x: x[0], inputs))
            metrics = jax.tree.map(lambda x: x[None], metrics)
        return state, metrics, jax.lax.pmax(signal, AXIS)

    return dispatch
