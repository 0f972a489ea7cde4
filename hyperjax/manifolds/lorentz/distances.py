"""Distances between points."""

import functools

from jaxtyping import Array

from hyperjax.manifolds._elementary import arc, asinh
from hyperjax.manifolds._numerics import length, matmul
from hyperjax.manifolds._operation import operation
from hyperjax.manifolds._pairwise import refine
from hyperjax.manifolds._shapes import Constant, OtherVectors, Pairs, Scalar, Vector, Vectors
from hyperjax.manifolds.lorentz._coordinates import (
    chord,
    chord_terms,
    gamma,
    space_of,
    squared_distance,
)
from hyperjax.primitives import dot, square


@operation
def dist(x: Vector, y: Vector, c: Constant) -> Scalar:
    """The distance, which is |x - y| at c = 0. At x = y its gradient is 0.

    Args:
        x: Points on the hyperboloid, of shape (..., d + 1).
        y: Other points, which broadcast against `x`.
        c: The curvature is -c.

    >>> print(dist([1.25, 0.75, 0], [2.6, 0, 2.4], c=1))
    1.8472...
    """
    return arc(chord(space_of(x), space_of(y), c), c)[..., 0]


@operation
def dist0(x: Vector, c: Constant) -> Scalar:
    """The distance from the origin: asinh(√c|space|) / √c.

    Args:
        x: Points on the hyperboloid, of shape (..., d + 1).
        c: The curvature is -c.

    >>> print(dist0([1.25, 0.75, 0], c=1))
    0.6931...
    """
    return asinh(length(space_of(x)), c)[..., 0]


@operation
def sqdist(x: Vector, y: Vector, c: Constant) -> Scalar:
    """The squared distance, with the true Hessian at x = y.

    Args:
        x: Points on the hyperboloid, of shape (..., d + 1).
        y: Other points, which broadcast against `x`.
        c: The curvature is -c.

    >>> print(sqdist([1.25, 0.75, 0], [2.6, 0, 2.4], c=1))
    3.4123...
    """
    return squared_distance(space_of(x), space_of(y), c)[..., 0]


@operation
def pairwise_dist(x: Vectors, y: OtherVectors, c: Constant) -> Pairs:
    """`dist` from each point of `x` to each point of `y`, as in `poincare.pairwise_dist`.

    Args:
        x: Points of shape (..., n, d + 1).
        y: Points of shape (..., m, d + 1). The result has shape (..., n, m).
        c: The curvature is -c.

    >>> print(pairwise_dist([[1.25, 0.75, 0]], [[1.25, 0.75, 0], [2.6, 0, 2.4]], c=1))
    [[0. 1.8472...]]
    """
    x, y = space_of(x), space_of(y)
    terms = chord_terms(square(x), square(y).mT, c)
    exact, gram = functools.partial(chord, c=c), functools.partial(_gram, c=c)
    return arc(refine(terms - matmul(2 * x, y), terms, exact, lambda: (x, y), gram), c)


def _gram(x: Array, y: Array, x0: Array, y0: Array, c: Constant) -> tuple[Array, Array]:
    """The chords as Minkowski squares of (x - x0) - (y - y0), and the terms that cancel in them."""

    def time(x: Array, origin: Array) -> Array:  # The difference in time, without cancellation.
        return dot(x - origin, x + origin) / (gamma(x, c) + gamma(origin, c))

    u, v = x - x0, y - y0
    terms = square(u) + square(v).mT
    return terms - matmul(2 * u, v) - c * (time(x, x0) - time(y, y0).mT) ** 2, terms
