"""The state that a training step advances."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

Metrics = dict[str, Array]
Variables = dict[str, Any]


class State(NamedTuple):
    step: Array  # how many steps have been taken
    key: Array  # The seed is here, and not in the program, so all seeds use one compilation.
    variables: Variables  # "params", and the collections that the loss updates
    optimizer: optax.OptState
    average: Variables | None  # the exponential moving average of the variables, if one is kept

    @property
    def weights(self) -> Variables:
        """The variables to evaluate."""
        return self.variables if self.average is None else self.average

    @classmethod
    def first(
        cls,
        key: Array,
        variables: Variables,
        optimizer: optax.GradientTransformation,
        averaged: bool,
    ) -> "State":
        moments, average = optimizer.init(variables["params"]), variables if averaged else None
        return cls(jnp.int32(0), jax.random.key_data(key), variables, moments, average)


#: From the state, the data that stays on the device and this step's inputs, to the next state.
Step = Callable[[State, PyTree, PyTree], tuple[State, Metrics]]
