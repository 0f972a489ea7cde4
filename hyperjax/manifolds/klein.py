"""The Klein ball c|x|² < 1, whose geodesics are straight lines.

Its coordinates reach the boundary at half the distance at which the Poincaré ball's do.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from hyperjax.manifolds import lorentz, poincare
from hyperjax.manifolds._means import shares, total
from hyperjax.manifolds._numerics import Constant, asinh, direction, dot, gap, length, square
from hyperjax.manifolds._operation import ball_operation, operation
from hyperjax.manifolds._shapes import Scalar, Vector, Vectors, Weights

# The two balls are the same set, and their maps at the origin have the same formulas.
project = poincare.project
contains = poincare.contains
check = poincare.check
expmap0 = poincare.expmap0
logmap0 = poincare.logmap0


@ball_operation
def from_poincare(x: Vector, c: Constant) -> Vector:
    """The isometry from the Poincaré ball: 2x / (1 + c|x|²)."""
    return 2 * x / (2 - gap(x, c))


@ball_operation
def to_poincare(x: Vector, c: Constant) -> Vector:
    """The isometry to the Poincaré ball: x / (1 + √(1 - c|x|²))."""
    return x / (1 + jnp.sqrt(gap(x, c)))


@ball_operation
def from_lorentz(x: Vector, c: Constant) -> Float[Array, "*#batch d-1"]:
    """The isometry from the hyperboloid: space / (√c x₀)."""
    return x[..., 1:] / jnp.sqrt(1 + c * square(x[..., 1:]))


@operation
def to_lorentz(x: Vector, c: Constant) -> Float[Array, "*#batch d+1"]:
    """The isometry to the hyperboloid: space = x / √(1 - c|x|²)."""
    return lorentz.from_space(x / jnp.sqrt(gap(x, c)), c)


@operation
def dist(x: Vector, y: Vector, c: Constant) -> Scalar:
    """The distance, which is |x - y| at c = 0. At x = y its gradient is 0."""
    gx, gy, d = gap(x, c), gap(y, c), x - y
    # sinh²(√c dist) / c = (g(u)|d|² + c⟨u, d⟩²) / (g(x) g(y)), for u either of the points.
    u, gu = jnp.where(gx > gy, x, y), jnp.where(gx > gy, gx, gy)
    return asinh(length(d) * jnp.sqrt((gu + c * dot(u, direction(d)) ** 2) / (gx * gy)), c)[..., 0]


@operation
def dist0(x: Vector, c: Constant) -> Scalar:
    """The distance from the origin: artanh(√c|x|) / √c."""
    return poincare.dist0(x, c) / 2


@ball_operation
def einstein_midpoint(x: Vectors, c: Constant, weights: Weights = None) -> Vector:
    """The average over axis -2, weighted by the Lorentz factors 1 / √(1 - c|x|²)."""
    w = shares(x, weights) / jnp.sqrt(gap(x, c))
    return (total(w * x) / total(w))[..., 0, :]
