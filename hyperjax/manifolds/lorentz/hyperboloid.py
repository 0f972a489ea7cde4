"""The hyperboloid itself: getting onto it, and its metric."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hyperjax.manifolds._elementary import safe_sqrt
from hyperjax.manifolds._numerics import gap, length
from hyperjax.manifolds._operation import ball_operation, operation
from hyperjax.manifolds._shapes import Constant, Scalar, Vector
from hyperjax.manifolds.lorentz._coordinates import gamma, point, space_of, tangent, to_origin
from hyperjax.primitives import dot, scaled


@operation
def from_space(space: Vector, c: Constant) -> Float[Array, "*#batch d+1"]:
    """The point with these space coordinates.

    Args:
        space: Any vectors, of shape (..., d).
        c: The curvature is -c.

    >>> print(from_space([1, 0], c=1))
    [1.4142... 1. 0. ]
    """
    return point(space, c)


@operation
def from_poincare(x: Vector, c: Constant) -> Float[Array, "*#batch d+1"]:
    """The isometry from the ball: space = 2x / (1 - c|x|²).

    Args:
        x: Points in the Poincaré ball, of shape (..., d).
        c: The curvature is -c.

    >>> print(from_poincare([0.3, 0.1], c=1))
    [1.2222... 0.6666... 0.2222...]
    """
    factor = 2 / gap(x, c)
    return point(scaled(factor, x), c, factor - 1)


@ball_operation
def to_poincare(x: Vector, c: Constant) -> Float[Array, "*#batch d-1"]:
    """The isometry to the ball: space / (1 + γ).

    Args:
        x: Points on the hyperboloid, of shape (..., d + 1).
        c: The curvature is -c.

    >>> print(to_poincare([1.25, 0.75, 0], c=1))
    [0.3333... 0. ]
    """
    return scaled(1 / (1 + gamma(space_of(x), c)), space_of(x))


@operation
def project(x: Vector, c: Constant) -> Vector:
    """Set the time coordinate so that `x` lies on the hyperboloid.

    Args:
        x: Vectors of shape (..., d + 1).
        c: The curvature is -c.

    >>> print(project([0, 1, 0], c=1))
    [1.4142... 1. 0. ]
    """
    return point(space_of(x), c)


def contains(x: Vector, c: Constant) -> Array:
    """Whether each point's time coordinate agrees with its space coordinates to half its digits.

    Args:
        x: Vectors of shape (..., d + 1).
        c: The curvature is -c.

    >>> print(contains([[1.25, 0.75, 0], [1, 1, 0]], c=1))
    [ True False]
    """
    time = project(x, c)[..., 0]
    tolerance = float(jnp.finfo(time.dtype).eps) ** 0.5
    return jnp.isclose(jnp.asarray(x, time.dtype)[..., 0], time, rtol=tolerance, atol=0)


def check(x: Vector, c: Constant) -> None:
    """Raise ValueError if a point is not on the hyperboloid.

    Args:
        x: Vectors of shape (..., d + 1).
        c: The curvature is -c.

    >>> check([1, 1, 0], c=1)
    Traceback (most recent call last):
    ValueError: the point has time coordinate 1, but the hyperboloid for c = 1 needs 1.414214
    """
    off = np.argwhere(~np.asarray(contains(x, c)))
    if len(off):
        first = np.asarray(x, np.float64)[tuple(off[0])]
        which = f"point {off[0].tolist()}" if off.size else "the point"
        raise ValueError(
            f"{which} has time coordinate {first[0]:.7g}, "
            f"but the hyperboloid for c = {c:.7g} needs {project(first, c)[0]:.7g}"
        )


@operation
def inner(x: Vector, u: Vector, v: Vector, c: Constant) -> Scalar:
    """The Minkowski product -u₀v₀ + ⟨u, v⟩ of two tangent vectors at `x`.

    Args:
        x: Points on the hyperboloid, of shape (..., d + 1).
        u: Tangent vectors at `x`.
        v: Other tangent vectors at `x`.
        c: The curvature is -c.

    >>> print(inner([2.6, 0, 2.4], [0, 1, 0], [0, 0.5, 0], c=1))
    0.5
    """
    x = space_of(x)
    return dot(to_origin(x, space_of(u), c), to_origin(x, space_of(v), c))[..., 0]


@operation
def norm(x: Vector, v: Vector, c: Constant) -> Scalar:
    """The length of a tangent vector at `x`.

    Args:
        x: Points on the hyperboloid, of shape (..., d + 1).
        v: Tangent vectors at `x`.
        c: The curvature is -c.

    >>> print(norm([1.25, 0.75, 0], [0.3, 0.5, 0.2], c=1))
    0.4472...
    """
    return length(to_origin(space_of(x), space_of(v), c))[..., 0]


@operation
def egrad_to_rgrad(x: Vector, gradient: Vector, c: Constant) -> Vector:
    """Turn the Euclidean gradient at `x`, in all of its coordinates, into the Riemannian one.

    Args:
        x: Points on the hyperboloid, of shape (..., d + 1).
        gradient: The Euclidean gradient at `x`.
        c: The curvature is -c.

    >>> print(egrad_to_rgrad([1.25, 0.75, 0], [0, 0, 1], c=1))
    [0. 0. 1.]
    """
    x = space_of(x)
    g = space_of(gradient) + scaled(safe_sqrt(jnp.asarray(c)) * gradient[..., :1] / gamma(x, c), x)
    return tangent(x, g + scaled(c * dot(x, g), x), c)
