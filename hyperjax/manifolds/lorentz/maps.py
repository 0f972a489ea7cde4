"""The maps along geodesics."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from hyperjax.manifolds._elementary import asinhc_sqrt, cosh_sqrt, sinhc_sqrt
from hyperjax.manifolds._operation import operation
from hyperjax.manifolds._shapes import Constant, Vector
from hyperjax.manifolds.lorentz._coordinates import (
    chord,
    heading,
    join,
    point,
    space_of,
    squared_norm,
    tangent,
    to_origin,
)
from hyperjax.primitives import dot, scaled, square


@operation
def from_features(features: Vector, c: Constant) -> Float[Array, "*#batch d+1"]:
    """The point at distance |features| from the origin (1/√c, 0, …), in their direction.

    This is the way in for a network's features: all d of them count, and the time is added.

    Args:
        features: Any vectors, of shape (..., d).
        c: The curvature is -c.

    >>> print(from_features([1, 0], c=1))
    [1.5430... 1.1752... 0. ]
    """
    z = c * square(features)
    return point(scaled(sinhc_sqrt(z), features), c, cosh_sqrt(z))


@operation
def to_features(y: Vector, c: Constant) -> Float[Array, "*#batch d-1"]:
    """The inverse of `from_features`.

    Args:
        y: Points on the hyperboloid, of shape (..., d + 1).
        c: The curvature is -c.

    >>> print(to_features([1.25, 0.75, 0], c=1))
    [0.6931... 0. ]
    """
    return scaled(asinhc_sqrt(c * square(space_of(y))), space_of(y))


@operation
def expmap0(v: Vector, c: Constant) -> Vector:
    """`from_features` for a tangent `v` = (0, features), whose first coordinate is not read.

    Args:
        v: Tangent vectors at the origin, of shape (..., d + 1).
        c: The curvature is -c.

    >>> print(expmap0([0, 1, 0], c=1))
    [1.5430... 1.1752... 0. ]
    """
    return from_features(space_of(v), c)


@operation
def logmap0(y: Vector, c: Constant) -> Vector:
    """The inverse of `expmap0`.

    Args:
        y: Points on the hyperboloid, of shape (..., d + 1).
        c: The curvature is -c.

    >>> print(logmap0([1.25, 0.75, 0], c=1))
    [0. 0.6931... 0. ]
    """
    return join(jnp.zeros_like(y[..., :1]), to_features(y, c))


@operation
def expmap(x: Vector, v: Vector, c: Constant) -> Vector:
    """cosh(t) x + sinh(t) v / t, where t is √c times the length of `v`.

    Args:
        x: Points on the hyperboloid, of shape (..., d + 1).
        v: Tangent vectors at `x`.
        c: The curvature is -c.

    >>> print(expmap([1.25, 0.75, 0], [0.3, 0.5, 0.2], c=1))
    [1.6871... 1.3430... 0.2067...]
    """
    x, v = space_of(x), space_of(v)
    z = c * squared_norm(x, square(x), v, c)
    return point(scaled(cosh_sqrt(z), x) + scaled(sinhc_sqrt(z), v), c)


@operation
def logmap(x: Vector, y: Vector, c: Constant) -> Vector:
    """The velocity at `x` that reaches `y` in unit time.

    Args:
        x: Points on the hyperboloid, of shape (..., d + 1).
        y: Other points, which broadcast against `x`.
        c: The curvature is -c.

    >>> print(logmap([1.25, 0.75, 0], [2.6, 0, 2.4], c=1))
    [-0.8736... -1.4560... 1.4336...]
    """
    x, y = space_of(x), space_of(y)
    z = c * chord(x, y, c) / 4
    scale = asinhc_sqrt(z) / jnp.sqrt(1 + z)
    return tangent(x, scaled(scale, y - x) - scaled(2 * scale * z, x), c)


@operation
def transport(x: Vector, y: Vector, v: Vector, c: Constant) -> Vector:
    """Carry `v` from `x` to `y` along their geodesic.

    Args:
        x: Points on the hyperboloid, of shape (..., d + 1).
        y: Other points, which broadcast against `x`.
        v: Tangent vectors at `x`.
        c: The curvature is -c.

    >>> print(transport([1.25, 0.75, 0], [2.6, 0, 2.4], [0.3, 0.5, 0.2], c=1))
    [0.0282... 0.4470... 0.0305...]
    """
    x, y, v = space_of(x), space_of(y), space_of(v)
    z = c * chord(x, y, c) / 4
    along = dot(scaled(1 / (2 + 2 * z), heading(x, y, z, c)), to_origin(x, v, c))
    return tangent(y, v + scaled(c * along, x + y), c)
