"""Distances between points."""

import jax.numpy as jnp

from hyperjax.manifolds._elementary import arc, asinh, asinhc_sqrt
from hyperjax.manifolds._numerics import gap, length
from hyperjax.manifolds._operation import operation
from hyperjax.manifolds._pairwise import pairwise_square
from hyperjax.manifolds._shapes import Constant, OtherVectors, Pairs, Scalar, Vector, Vectors
from hyperjax.primitives import square


@operation
def dist(x: Vector, y: Vector, c: Constant) -> Scalar:
    """The distance (2/√c) asinh(√c|x - y| / √(g(x) g(y))), which is 2|x - y| at c = 0.

    At x = y, where it has a kink, its gradient is 0.

    Args:
        x: Points in the ball, of shape (..., d).
        y: Other points, which broadcast against `x`.
        c: The curvature is -c.

    >>> print(dist([0.3, 0.1], [-0.2, 0.6], c=1))
    1.7088...
    """
    return 2 * asinh(length(x - y) / jnp.sqrt(gap(x, c) * gap(y, c)), c)[..., 0]


@operation
def dist0(x: Vector, c: Constant) -> Scalar:
    """The distance from the origin.

    Args:
        x: Points in the ball, of shape (..., d).
        c: The curvature is -c.

    >>> print(dist0([0.5, 0], c=1))
    1.0986...
    """
    return 2 * asinh(length(x) / jnp.sqrt(gap(x, c)), c)[..., 0]


@operation
def sqdist(x: Vector, y: Vector, c: Constant) -> Scalar:
    """The squared distance. Unlike `dist(x, y, c) ** 2`, it has the true Hessian at x = y.

    Args:
        x: Points in the ball, of shape (..., d).
        y: Other points, which broadcast against `x`.
        c: The curvature is -c.

    >>> print(sqdist([0.3, 0.1], [-0.2, 0.6], c=1))
    2.9201...
    """
    z = square(x - y) / (gap(x, c) * gap(y, c))
    return (4 * z * asinhc_sqrt(c * z) ** 2)[..., 0]


@operation
def pairwise_dist(x: Vectors, y: OtherVectors, c: Constant) -> Pairs:
    """`dist` from each point of `x` to each point of `y`, in O(nm) memory, gradient included.

    Scattered points cost one matrix product and clusters two. The closest pairs are recomputed.

    Args:
        x: Points of shape (..., n, d).
        y: Points of shape (..., m, d). The result has shape (..., n, m).
        c: The curvature is -c.

    >>> print(pairwise_dist([[0.3, 0.1]], [[0.3, 0.1], [-0.2, 0.6]], c=1))
    [[0. 1.7088...]]
    """
    return arc(pairwise_square(x, y, 2 / gap(x, c), 2 / gap(y, c)), c)
