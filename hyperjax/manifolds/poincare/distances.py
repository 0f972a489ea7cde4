"""Distances between points."""

import jax.numpy as jnp

from hyperjax.manifolds._elementary import arc, asinh, asinhc_sqrt
from hyperjax.manifolds._numerics import gap, length
from hyperjax.manifolds._operation import operation
from hyperjax.manifolds._pairwise import pairwise_square
from hyperjax.manifolds._rows import Constant, square
from hyperjax.manifolds._shapes import OtherVectors, Pairs, Scalar, Vector, Vectors


@operation
def dist(x: Vector, y: Vector, c: Constant) -> Scalar:
    """The distance (2/√c) asinh(√c|x - y| / √(g(x) g(y))), which is 2|x - y| at c = 0.

    At x = y, where it has a kink, its gradient is 0.
    """
    return 2 * asinh(length(x - y) / jnp.sqrt(gap(x, c) * gap(y, c)), c)[..., 0]


@operation
def dist0(x: Vector, c: Constant) -> Scalar:
    """The distance from the origin."""
    return 2 * asinh(length(x) / jnp.sqrt(gap(x, c)), c)[..., 0]


@operation
def sqdist(x: Vector, y: Vector, c: Constant) -> Scalar:
    """The squared distance. Unlike `dist(x, y, c) ** 2`, it has the true Hessian at x = y."""
    z = square(x - y) / (gap(x, c) * gap(y, c))
    return (4 * z * asinhc_sqrt(c * z) ** 2)[..., 0]


@operation
def pairwise_dist(x: Vectors, y: OtherVectors, c: Constant) -> Pairs:
    """`dist` from each point of `x` to each point of `y`, in O(nm) memory, gradient included.

    Spread points cost one matrix product. Close pairs are recomputed from their differences.
    """
    return arc(pairwise_square(x, y, 2 / gap(x, c), 2 / gap(y, c)), c)
