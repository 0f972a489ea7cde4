"""The layers of fully hyperbolic networks that have no parameters."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array

from hyperjax.convolution import Window
from hyperjax.manifolds._shapes import Constant
from hyperjax.manifolds.lorentz._coordinates import gamma
from hyperjax.manifolds.lorentz.statistics import midpoint
from hyperjax.nn.points import BALL, HYPERBOLOID, ArrayOrPoints, Points, farthest
from hyperjax.primitives import dot, fusion_barrier, scaled

Activation = Callable[[Array], Array]
Sides = int | Sequence[int]
Padding = str | int | Sequence[int | tuple[int, int]]


def poincare_activation(
    x: ArrayOrPoints, c: Constant, function: Activation = jax.nn.relu
) -> ArrayOrPoints:
    """expmap0(function(logmap0(x))).

    >>> print(poincare_activation(jnp.array([0.5, -0.5]), c=1))
    [0.5533... 0. ]
    """
    return BALL.apply(lambda x: Points.from_tangent(function(x.to_tangent(c))), c, x)


def lorentz_activation(
    x: ArrayOrPoints, c: Constant, function: Activation = jax.nn.relu
) -> ArrayOrPoints:
    """`function` of the space coordinates, from which the time follows."""
    return HYPERBOLOID.apply(lambda x: Points(function(x.to_space(c))), c, x)


def poincare_residual(update: ArrayOrPoints, x: ArrayOrPoints, c: Constant) -> ArrayOrPoints:
    """The Möbius sum `update` ⊕ `x`, where `update` is what a block has made of `x`."""

    def add(update: Points, x: Points) -> Points:
        u, s = update.to_space(c), x.to_space(c)
        gamma_u, gamma_s, product = gamma(u, c), gamma(s, c), c * dot(u, s)
        # Lorentz factors multiply, so a chain of sums would overflow without a limit.
        excess = jnp.maximum((gamma_u * gamma_s + product) / math.cosh(farthest(s.dtype)), 1)
        along_u = product / (1 + gamma_u) + gamma_s
        # Without the barrier, a CPU computes the gradient of a chain of sums again for each one.
        return Points(fusion_barrier(scaled(1 / excess, s) + scaled(along_u / excess, u)))

    return BALL.apply(add, c, update, x)


def lorentz_residual(update: ArrayOrPoints, x: ArrayOrPoints, c: Constant) -> ArrayOrPoints:
    """The sum of the space coordinates, from which the time follows."""
    return HYPERBOLOID.apply(lambda u, x: Points(u.to_space(c) + x.to_space(c)), c, update, x)


def poincare_avg_pool(
    x: ArrayOrPoints,
    c: Constant,
    window_shape: Sides | None = None,
    strides: Sides = 1,
    padding: Padding = "VALID",
) -> ArrayOrPoints:
    """The Einstein midpoint of each window, as in `flax.linen.avg_pool`. Padding does not count.

    With no `window_shape` it pools all rows and columns, and drops their two axes.

    >>> poincare_avg_pool(jnp.zeros((4, 8, 8, 3)), 1.0, (2, 2), strides=(2, 2)).shape
    (4, 4, 4, 3)
    """
    return BALL.apply(lambda x: _pool(x.to_space(c), c, window_shape, strides, padding), c, x)


def lorentz_avg_pool(
    x: ArrayOrPoints,
    c: Constant,
    window_shape: Sides | None = None,
    strides: Sides = 1,
    padding: Padding = "VALID",
) -> ArrayOrPoints:
    """`poincare_avg_pool` on the hyperboloid."""
    return HYPERBOLOID.apply(
        lambda x: _pool(x.to_space(c), c, window_shape, strides, padding), c, x
    )


def _pool(
    space: Array, c: Constant, size: Sides | None, strides: Sides, padding: Padding
) -> Points:
    window = Window.over(space, space.shape[-3:-1] if size is None else size, strides, padding)
    if size is None:
        return Points(midpoint(jax.lax.collapse(space, -3, -1), None, c))
    is_inside = window.cells(jnp.ones_like(space[..., :1]))
    return Points(midpoint(jnp.stack(window.cells(space), -2), jnp.concatenate(is_inside, -1), c))
