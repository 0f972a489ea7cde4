"""Hyperplanes and horospheres, and the logits of multinomial logistic regression (MLR).

A hyperplane passes through the point `p`. Its normal `a` is given as carried to the origin, which
makes it a Euclidean parameter: the normal at `p` itself is (1 - c|p|²) a.
"""

import jax.numpy as jnp
from jaxtyping import Array

from hyperjax.manifolds._elementary import asinh
from hyperjax.manifolds._logits import (
    Lifted,
    busemann_each,
    busemann_towards,
    hyperplane_distances,
    lift_tangent,
    normal_length,
)
from hyperjax.manifolds._numerics import direction, gap
from hyperjax.manifolds._operation import operation
from hyperjax.manifolds._shapes import Constant, Logits, PerClass, Scalar, Vector
from hyperjax.primitives import dot, scaled, square


@operation
def dist_to_hyperplane(x: Vector, p: Vector, a: Vector, c: Constant) -> Scalar:
    """The signed distance from `x` to the hyperplane, positive on the side that `a` points to.

    Args:
        x: Points in the ball, of shape (..., d).
        p: A point of the hyperplane, which broadcasts against `x`.
        a: Its normal, as carried to the origin.
        c: The curvature is -c.

    >>> print(dist_to_hyperplane([0.3, 0.1], p=[0, 0], a=[1, 0], c=1))
    0.6251...
    """
    d, gp, normal = x - p, gap(p, c), direction(a)
    w = 2 * (gp * dot(d, normal) - c * square(d) * dot(p, normal)) / (gp * gap(x, c))
    return asinh(w, c)[..., 0]


@operation
def mlr_logits(x: Vector, p: PerClass, a: PerClass, c: Constant) -> Logits:
    """2|a| times the signed distance from `x` to each hyperplane, by one matrix product.

    Args:
        x: Points in the ball, of shape (..., d).
        p: A point of each of k hyperplanes, of shape (k, d).
        a: Their normals as carried to the origin, of shape (k, d).
        c: The curvature is -c.

    >>> print(mlr_logits([0.3, 0.1], p=[[0, 0], [-0.2, 0.6]], a=[[1, 0], [0, 1]], c=1))
    [ 1.2502... -3.0776...]
    """
    g = gap(x, c)
    return _logits(Lifted(scaled(2 / g, x), 2 / g - 1), p, a, c)


@operation
def space_logits(space: Vector, p: PerClass, a: PerClass, c: Constant) -> Logits:
    """`mlr_logits` of the point whose space coordinates on the hyperboloid these are."""
    return _logits(Lifted(space, jnp.sqrt(1 + c * square(space))), p, a, c)


@operation
def mlr_logits_from_tangent(v: Vector, p: PerClass, a: PerClass, c: Constant) -> Logits:
    """`mlr_logits` of expmap0(v). The point is never formed, so `v` may have any length.

    Args:
        v: Tangent vectors at the origin, of any length.
        p: A point of each of k hyperplanes, of shape (k, d).
        a: Their normals as carried to the origin, of shape (k, d).
        c: The curvature is -c.

    >>> print(mlr_logits_from_tangent([50, 10], p=[[0, 0]], a=[[1, 0]], c=1))
    [203.9215...]
    """
    return _logits(lift_tangent(v, 2, c), p, a, c)


@operation
def busemann(x: Vector, ideal: Vector, c: Constant) -> Scalar:
    """The Busemann function log(|u - √c x|² / (1 - c|x|²)) / √c, where u = ideal / |ideal|.

    It is 0 at the origin, and falls at unit rate along geodesics towards the ideal point u.

    Args:
        x: Points in the ball, of shape (..., d).
        ideal: The direction of the ideal point, of shape (..., d) and of any length.
        c: The curvature is -c.

    >>> print(busemann([0.3, 0.1], ideal=[1, 0], c=1))
    -0.5877...
    """
    factor = 2 / gap(x, c)
    return busemann_towards(x, factor, factor - 1, ideal, c)


@operation
def busemann_from_tangent(v: Vector, ideals: PerClass, c: Constant) -> Logits:
    """`busemann` of expmap0(v) for each row of `ideals`, by one matrix product.

    Args:
        v: Tangent vectors at the origin, of any length.
        ideals: The directions of k ideal points, of shape (k, d).
        c: The curvature is -c.

    >>> print(busemann_from_tangent([0.5, 0.2], ideals=[[1, 0], [0, 1]], c=1))
    [-0.8360... 0.1452...]
    """
    return busemann_each(v, 2, ideals, c)


def _logits(x: Lifted, p: Array, a: Array, c: Constant) -> Array:
    size = normal_length(a)
    offset = 2 * dot(p, a) / (size * gap(p, c))
    normals = scaled(1 / size, a) + scaled(c * offset, p)
    return 2 * size[:, 0] * hyperplane_distances(x, normals, offset, c)
