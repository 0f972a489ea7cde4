"""Hyperplanes and horospheres, and the logits of multinomial logistic regression (MLR)."""

from jaxtyping import Array, Float

from hyperjax.manifolds._elementary import cosh_sqrt, sinhc_sqrt
from hyperjax.manifolds._logits import (
    Lifted,
    busemann_towards,
    hyperplane_distances,
    lift_tangent,
    normal_length,
)
from hyperjax.manifolds._operation import operation
from hyperjax.manifolds._shapes import Constant, Logits, PerClass, Scalar, Vector
from hyperjax.manifolds.lorentz._coordinates import gamma, space_of
from hyperjax.primitives import scaled

Normals = Float[Array, "k d-1"]
Offsets = Float[Array, "k"]


@operation
def mlr_logits(x: Vector, a: Normals, offset: Offsets, c: Constant) -> Logits:
    """|a| times the signed distance from `x` to each hyperplane (Bdeir et al. 2024).

    A hyperplane crosses the ray along its row of `a` at a right angle, `offset` from the origin.

    Args:
        x: Points on the hyperboloid, of shape (..., d + 1).
        a: The directions of k hyperplanes, of shape (k, d).
        offset: Their signed distances from the origin, of shape (k,).
        c: The curvature is -c.

    >>> print(mlr_logits([1.25, 0.75, 0], a=[[1, 0]], offset=[0.5], c=1))
    [0.1931...]
    """
    return space_logits(space_of(x), a, offset, c)


@operation
def space_logits(space: Vector, a: PerClass, offset: Offsets, c: Constant) -> Logits:
    """`mlr_logits` of the point with these space coordinates."""
    return _logits(Lifted(space, gamma(space, c)), a, offset, c)


@operation
def mlr_logits_from_tangent(v: Vector, a: Normals, offset: Offsets, c: Constant) -> Logits:
    """`mlr_logits` of expmap0(v). The point is never formed, so `v` may have any length.

    Args:
        v: Tangent vectors at the origin, of shape (..., d + 1) and of any length.
        a: The directions of k hyperplanes, of shape (k, d).
        offset: Their signed distances from the origin, of shape (k,).
        c: The curvature is -c.

    >>> print(mlr_logits_from_tangent([0, 50, 10], a=[[1, 0]], offset=[0.5], c=1))
    [50.4534...]
    """
    return _logits(lift_tangent(space_of(v), 1, c), a, offset, c)


@operation
def busemann(x: Vector, ideal: Float[Array, "*#batch d-1"], c: Constant) -> Scalar:
    """The Busemann function log(γ - √c⟨space, u⟩) / √c, where u = ideal / |ideal|.

    Args:
        x: Points on the hyperboloid, of shape (..., d + 1).
        ideal: The direction of the ideal point, of shape (..., d) and of any length.
        c: The curvature is -c.

    >>> print(busemann([1.25, 0.75, 0], ideal=[1, 0], c=1))
    -0.6931...
    """
    x = space_of(x)
    return busemann_towards(x, 1.0, gamma(x, c), ideal, c)


def _logits(x: Lifted, a: Array, offset: Array, c: Constant) -> Array:
    size, z = normal_length(a), c * offset**2
    normals = scaled(cosh_sqrt(z)[:, None] / size, a)
    return size[:, 0] * hyperplane_distances(x, normals, (sinhc_sqrt(z) * offset)[:, None], c)
