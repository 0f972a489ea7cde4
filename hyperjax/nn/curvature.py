"""Learned curvature, and parameters that stay on the ball while it changes."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from hyperjax.manifolds import poincare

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


def inside_ball(stored: PyTree, initial: float, c: LearnedCurvature) -> Float[Array, "*batch d"]:
    """A parameter's points, scaled from the ball for `initial` to that for `c`, if one is given.

    `stored` is an `OnBall`, or the dictionary that a checkpoint made of one. Points outside the
    ball, where an optimiser that ignores the mark can push them, are mirrored back in.
    """
    (points,) = jax.tree.leaves(stored)
    if c is None:
        return poincare.mirror(points, initial)
    if initial == 0:
        raise ValueError("a layer that is called with a curvature needs a field c above 0")
    return poincare.mirror(points * jnp.sqrt(initial / c), c)
