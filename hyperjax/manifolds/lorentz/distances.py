"""Distances between points."""

from hyperjax.manifolds._elementary import arc, asinh
from hyperjax.manifolds._numerics import length, matmul
from hyperjax.manifolds._operation import operation
from hyperjax.manifolds._pairwise import refine
from hyperjax.manifolds._rows import Constant, square
from hyperjax.manifolds._shapes import OtherVectors, Pairs, Scalar, Vector, Vectors
from hyperjax.manifolds.lorentz._coordinates import chord, chord_terms, space_of, squared_distance


@operation
def dist(x: Vector, y: Vector, c: Constant) -> Scalar:
    """The distance, which is |x - y| at c = 0. At x = y its gradient is 0."""
    return arc(chord(space_of(x), space_of(y), c), c)[..., 0]


@operation
def dist0(x: Vector, c: Constant) -> Scalar:
    """The distance from the origin: asinh(√c|space|) / √c."""
    return asinh(length(space_of(x)), c)[..., 0]


@operation
def sqdist(x: Vector, y: Vector, c: Constant) -> Scalar:
    """The squared distance, with the true Hessian at x = y."""
    return squared_distance(space_of(x), space_of(y), c)[..., 0]


@operation
def pairwise_dist(x: Vectors, y: OtherVectors, c: Constant) -> Pairs:
    """`dist` from each point of `x` to each point of `y`, as in `poincare.pairwise_dist`."""
    x, y = space_of(x), space_of(y)
    terms = chord_terms(square(x), square(y).mT, c)
    chords = refine(terms - matmul(2 * x, y), terms, lambda x, y: chord(x, y, c), lambda: (x, y))
    return arc(chords, c)
