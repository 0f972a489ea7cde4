"""The Klein ball c|x|² < 1, whose geodesics are straight lines.

Its coordinates reach the boundary at half the distance at which the Poincaré ball's do.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from hyperjax.manifolds import poincare
from hyperjax.manifolds._elementary import asinh, nonzero
from hyperjax.manifolds._means import normalised_weights, total
from hyperjax.manifolds._numerics import direction, gap, length
from hyperjax.manifolds._operation import ball_operation, operation
from hyperjax.manifolds._shapes import Constant, Scalar, Vector, Vectors, Weights
from hyperjax.manifolds.lorentz._coordinates import gamma, point, space_of
from hyperjax.primitives import dot, scaled

# The two balls are the same set, and their maps at the origin have the same formulas.
project = poincare.project
contains = poincare.contains
check = poincare.check
expmap0 = poincare.expmap0
logmap0 = poincare.logmap0


@ball_operation
def from_poincare(x: Vector, c: Constant) -> Vector:
    """The isometry from the Poincaré ball: 2x / (1 + c|x|²).

    Args:
        x: Points in the Poincaré ball, of shape (..., d).
        c: The curvature is -c.

    >>> print(from_poincare([0.3, 0.1], c=1))
    [0.5454... 0.1818...]
    """
    return scaled(2 / (2 - gap(x, c)), x)


@ball_operation
def to_poincare(x: Vector, c: Constant) -> Vector:
    """The isometry to the Poincaré ball: x / (1 + √(1 - c|x|²)).

    Args:
        x: Points in the Klein ball, of shape (..., d).
        c: The curvature is -c.

    >>> print(to_poincare([0.3, 0.1], c=1))
    [0.1539... 0.0513...]
    """
    return scaled(1 / (1 + jnp.sqrt(gap(x, c))), x)


@ball_operation
def from_lorentz(x: Vector, c: Constant) -> Float[Array, "*#batch d-1"]:
    """The isometry from the hyperboloid: space / (√c x₀).

    Args:
        x: Points on the hyperboloid, of shape (..., d + 1).
        c: The curvature is -c.

    >>> print(from_lorentz([2.6, 0, 2.4], c=1))
    [0. 0.9230...]
    """
    return scaled(1 / gamma(space_of(x), c), space_of(x))


@operation
def to_lorentz(x: Vector, c: Constant) -> Float[Array, "*#batch d+1"]:
    """The isometry to the hyperboloid: space = x / √(1 - c|x|²).

    Args:
        x: Points in the Klein ball, of shape (..., d).
        c: The curvature is -c.

    >>> print(to_lorentz([0.3, 0.1], c=1))
    [1.0540... 0.3162... 0.1054...]
    """
    factor = 1 / jnp.sqrt(gap(x, c))
    return point(scaled(factor, x), c, factor)


@operation
def dist(x: Vector, y: Vector, c: Constant) -> Scalar:
    """The distance, which is |x - y| at c = 0. At x = y its gradient is 0.

    Args:
        x: Points in the Klein ball, of shape (..., d).
        y: Other points, which broadcast against `x`.
        c: The curvature is -c.

    >>> print(dist([0.3, 0.1], [-0.2, 0.6], c=1))
    0.8258...
    """
    gx, gy, d = gap(x, c), gap(y, c), x - y
    # sinh²(√c dist) / c = (g(u)|d|² + c⟨u, d⟩²) / (g(x) g(y)), for u either of the points.
    u, gu = jnp.where(gx > gy, x, y), jnp.where(gx > gy, gx, gy)
    return asinh(length(d) * jnp.sqrt((gu + c * dot(u, direction(d)) ** 2) / (gx * gy)), c)[..., 0]


@operation
def dist0(x: Vector, c: Constant) -> Scalar:
    """The distance from the origin: artanh(√c|x|) / √c.

    Args:
        x: Points in the Klein ball, of shape (..., d).
        c: The curvature is -c.

    >>> print(dist0([0.3, 0.1], c=1))
    0.3274...
    """
    return poincare.dist0(x, c) / 2


@ball_operation
def einstein_midpoint(x: Vectors, c: Constant, weights: Weights = None) -> Vector:
    """The average over axis -2, weighted by the Lorentz factors 1 / √(1 - c|x|²).

    Args:
        x: Points of shape (..., n, d).
        c: The curvature is -c.
        weights: At least 0, of shape (..., n), or None for equal ones. If all are 0, the result is
            the origin.

    >>> print(einstein_midpoint([[0.3, 0.1], [-0.2, 0.6]], c=1))
    [0.0247... 0.3752...]
    """
    w = normalised_weights(x, weights) / jnp.sqrt(gap(x, c))
    return scaled(1 / nonzero(total(w)), total(scaled(w, x)))[..., 0, :]
