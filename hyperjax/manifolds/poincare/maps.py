"""Möbius arithmetic and the maps along geodesics.

With g(x) = 1 - c|x|², each formula is arranged as sums of positive terms in g and in the
difference of its points, so that nothing cancels near the boundary or between close points.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from hyperjax.manifolds._elementary import asinhc_sqrt, sech2_sqrt, tanhc_sqrt
from hyperjax.manifolds._numerics import gap, matmul, rescale_overflow
from hyperjax.manifolds._operation import ball_operation, operation
from hyperjax.manifolds._shapes import Constant, Scalar, Vector
from hyperjax.primitives import dot, scaled, square


@ball_operation
def mobius_add(x: Vector, y: Vector, c: Constant) -> Vector:
    """x ⊕ y = (g(x) s + c|s|² x) / (g(x) g(y) + c|s|²), where s = x + y.

    Args:
        x: Points in the ball, of shape (..., d).
        y: Other points, which broadcast against `x`.
        c: The curvature is -c.

    >>> print(mobius_add([0.3, 0.1], [-0.2, 0.6], c=1))
    [0.2307... 0.6538...]
    """
    return _add(x, y, gap(x, c), gap(y, c), c)


@ball_operation
def mobius_scalar_mul(r: Scalar | float, x: Vector, c: Constant) -> Vector:
    """r ⊗ x = expmap0(r logmap0(x)). `r` broadcasts against the leading axes of `x`.

    Args:
        r: A number, or one for each point.
        x: Points in the ball, of shape (..., d).
        c: The curvature is -c.

    >>> print(mobius_scalar_mul(2, [0.3, 0.1], c=1))
    [0.5454... 0.1818...]
    """
    return _exp0(scaled(jnp.expand_dims(r, -1) * log0_factor(x, c), x), 1.0, c)[0]


@ball_operation
def mobius_matvec(
    m: Float[Array, "*#batch out d"], x: Vector, c: Constant
) -> Float[Array, "*#batch out"]:
    """M ⊗ x = expmap0(M logmap0(x)).

    Args:
        m: A matrix of shape (..., out, d).
        x: Points in the ball, of shape (..., d).
        c: The curvature is -c.

    >>> print(mobius_matvec([[1, 2]], [0.3, 0.1], c=1))
    [0.4759...]
    """
    return _exp0(matmul(x[..., None, :], m)[..., 0, :], log0_factor(x, c), c)[0]


@operation
def gyration(x: Vector, y: Vector, v: Vector, c: Constant) -> Vector:
    """gyr[x, y] v, the rotation for which x ⊕ (y ⊕ v) = (x ⊕ y) ⊕ gyr[x, y] v.

    Args:
        x: Points in the ball, of shape (..., d).
        y: Other points, which broadcast against `x`.
        v: The vectors to rotate.
        c: The curvature is -c.

    >>> print(gyration([0.3, 0.1], [-0.2, 0.6], [0.5, 0.2], c=1))
    [ 0.5384... -0.0076...]
    """
    return gyrate(x, x + y, v, gap(x, c), gap(y, c), c)


@ball_operation
def expmap0(v: Vector, c: Constant) -> Vector:
    """Map a tangent vector at the origin into the ball: tanh(√c|v|) v / (√c|v|).

    Args:
        v: Tangent vectors at the origin, of any length.
        c: The curvature is -c.

    >>> print(expmap0([1, 0], c=1))
    [0.7615... 0. ]
    """
    return _exp0(v, 1.0, c)[0]


@operation
def logmap0(y: Vector, c: Constant) -> Vector:
    """The inverse of `expmap0`: artanh(√c|y|) y / (√c|y|).

    Args:
        y: Points in the ball, of shape (..., d).
        c: The curvature is -c.

    >>> print(logmap0([0.5, 0], c=1))
    [0.5493... 0. ]
    """
    return scaled(log0_factor(y, c), y)


@ball_operation
def expmap(x: Vector, v: Vector, c: Constant) -> Vector:
    """Follow the geodesic from `x` with velocity `v` for unit time: x ⊕ expmap0(v / g(x)).

    Args:
        x: Points in the ball, of shape (..., d).
        v: Tangent vectors at `x`.
        c: The curvature is -c.

    >>> print(expmap([0.3, 0.1], [0.5, 0.2], c=1))
    [0.6842... 0.2499...]
    """
    return follow(x, v, 1.0, gap(x, c), c)


@operation
def logmap(x: Vector, y: Vector, c: Constant) -> Vector:
    """The velocity at `x` that reaches `y` in unit time: g(x) logmap0((-x) ⊕ y).

    Args:
        x: Points in the ball, of shape (..., d).
        y: Other points, which broadcast against `x`.
        c: The curvature is -c.

    >>> print(logmap([0.3, 0.1], [-0.2, 0.6], c=1))
    [-0.6398... 0.4265...]
    """
    d = y - x
    return velocity(x, d, gap(x, c), gap(y, c), c * square(d))


@operation
def transport(x: Vector, y: Vector, v: Vector, c: Constant) -> Vector:
    """Carry `v` from `x` to `y` along their geodesic: (g(y) / g(x)) gyr[y, -x] v.

    Args:
        x: Points in the ball, of shape (..., d).
        y: Other points, which broadcast against `x`.
        v: Tangent vectors at `x`.
        c: The curvature is -c.

    >>> print(transport([0.3, 0.1], [-0.2, 0.6], [0.5, 0.2], c=1))
    [ 0.3589... -0.0051...]
    """
    gx, gy = gap(x, c), gap(y, c)
    return scaled(gy / gx, gyrate(y, y - x, v, gy, gx, c))


def log0_factor(y: Array, c: Constant) -> Array:
    """artanh(√c|y|) / (√c|y|)."""
    g = gap(y, c)
    return asinhc_sqrt(c * square(y) / g) / jnp.sqrt(g)


def follow(x: Array, v: Array, time: Array | float, gx: Array, c: Constant) -> Array:
    """expmap(x, time v)."""
    y, gy = _exp0(v, time / gx, c)
    return _add(x, y, gx, gy, c)


def velocity(x: Array, d: Array, gx: Array, gy: Array, q: Array) -> Array:
    """logmap(x, y), for d = y - x and q = c|d|²."""
    factor = asinhc_sqrt(q / (gx * gy)) * jnp.sqrt(gx / gy / (gx * gy + q))
    return scaled(factor * gx, d) - scaled(factor * q, x)


def _add(x: Array, y: Array, gx: Array, gy: Array, c: Constant) -> Array:
    s = x + y
    q = c * square(s)
    return scaled(gx / (gx * gy + q), s) + scaled(q / (gx * gy + q), x)


def gyrate(x: Array, s: Array, v: Array, gx: Array, gy: Array, c: Constant) -> Array:
    """gyr[x, y] v, for s = x + y. It turns `v` within the plane of `x` and `s`."""
    q, sv, xv = c * square(s), dot(s, v), dot(x, v)
    factor = 2 * c / (gx * gy + q)
    along_x, along_s = sv * (gy + q) - xv * q, sv * (gx - 1) - xv * gx
    return v + (scaled(factor * along_x, x) + scaled(factor * along_s, s))


def _exp0(v: Array, stretch: Array | float, c: Constant) -> tuple[Array, Array]:
    """expmap0(stretch v) and its gap, which is exact even if the point rounds to the boundary."""
    v, z, _ = rescale_overflow(v, c * stretch**2)
    return scaled(tanhc_sqrt(z) * stretch, v), sech2_sqrt(z)
