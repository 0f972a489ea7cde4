"""Learned curvature, and parameters that stay on the ball while it changes."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from hyperjax.optim import OnBall

# What a layer is called with: the output of `Curvature`, or None to use the layer's own field.
LearnedCurvature = Float[Array, ""] | float | None


class Curvature(nn.Module):
    """A learned c > 0, as initial · exp(θ). Weight decay on θ draws c back to `initial`."""

    initial: float = 1.0

    @nn.compact
    def __call__(self) -> Float[Array, ""]:
        if not 0 < self.initial < math.inf:
            raise ValueError(f"a learned curvature must start above 0, got {self.initial}")
        return self.initial * jnp.exp(
            self.param("log_ratio", nn.initializers.zeros, (), jnp.float32)
        )


def current(initial: float, c: LearnedCurvature) -> Float[Array, ""] | float:
    return initial if c is None else c


def at_curvature(points: OnBall, c: LearnedCurvature) -> Float[Array, "*batch d"]:
    """The points, scaled from their own ball to the ball for `c`, if one is given."""
    if c is None:
        return points.value
    if points.c == 0:
        raise ValueError("a layer that is called with a curvature needs a field c above 0")
    return points.value * jnp.sqrt(points.c / c)
