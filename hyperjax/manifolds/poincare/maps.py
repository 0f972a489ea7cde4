"""Möbius arithmetic and the maps along geodesics.

With g(x) = 1 - c|x|², each formula is arranged as sums of positive terms in g and in the
difference of its points, so that nothing cancels near the boundary or between close points.
"""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from hyperjax.manifolds._numerics import (
    Constant,
    asinhc_sqrt,
    cosh_sqrt,
    dot,
    gap,
    matmul,
    shorten,
    square,
    tanhc_sqrt,
)
from hyperjax.manifolds._operation import ball_operation, operation
from hyperjax.manifolds._shapes import Scalar, Vector


@ball_operation
def mobius_add(x: Vector, y: Vector, c: Constant) -> Vector:
    """x ⊕ y = (g(x) s + c|s|² x) / (g(x) g(y) + c|s|²), where s = x + y."""
    return _add(x, y, gap(x, c), gap(y, c), c)


@ball_operation
def mobius_scalar_mul(r: Scalar | float, x: Vector, c: Constant) -> Vector:
    """r ⊗ x = expmap0(r logmap0(x)). `r` broadcasts against the leading axes of `x`."""
    return _exp0(jnp.expand_dims(r, -1) * logmap0(x, c), c)[0]


@ball_operation
def mobius_matvec(
    m: Float[Array, "*#batch out d"], x: Vector, c: Constant
) -> Float[Array, "*#batch out"]:
    """M ⊗ x = expmap0(M logmap0(x))."""
    return _exp0(matmul(logmap0(x, c)[..., None, :], m)[..., 0, :], c)[0]


@operation
def gyration(x: Vector, y: Vector, v: Vector, c: Constant) -> Vector:
    """gyr[x, y] v, the rotation for which x ⊕ (y ⊕ v) = (x ⊕ y) ⊕ gyr[x, y] v."""
    s, gx, gy = x + y, gap(x, c), gap(y, c)
    q = c * square(s)

    def turn(u: Array) -> Array:
        return c * (dot(s, u) * x - dot(x, u) * s)

    # The Cayley transform of `turn` / (1 + c⟨x, y⟩).
    turned = turn(v)
    return v + ((gx + gy + q) * turned + 2 * turn(turned)) / (gx * gy + q)


@ball_operation
def expmap0(v: Vector, c: Constant) -> Vector:
    """Map a tangent vector at the origin into the ball: tanh(√c|v|) v / (√c|v|)."""
    return _exp0(v, c)[0]


@operation
def logmap0(y: Vector, c: Constant) -> Vector:
    """The inverse of `expmap0`: artanh(√c|y|) y / (√c|y|)."""
    g = gap(y, c)
    return asinhc_sqrt(c * square(y) / g) / jnp.sqrt(g) * y


@ball_operation
def expmap(x: Vector, v: Vector, c: Constant) -> Vector:
    """Follow the geodesic from `x` with velocity `v` for unit time: x ⊕ expmap0(v / g(x))."""
    gx = gap(x, c)
    y, gy = _exp0(v / gx, c)
    return _add(x, y, gx, gy, c)


@operation
def logmap(x: Vector, y: Vector, c: Constant) -> Vector:
    """The velocity at `x` that reaches `y` in unit time: g(x) logmap0((-x) ⊕ y)."""
    d, gx, gy = y - x, gap(x, c), gap(y, c)
    q = c * square(d)
    scale = asinhc_sqrt(q / (gx * gy)) * jnp.sqrt(gx / gy / (gx * gy + q))
    return scale * (gx * d - q * x)


@operation
def transport(x: Vector, y: Vector, v: Vector, c: Constant) -> Vector:
    """Carry `v` from `x` to `y` along their geodesic: (g(y) / g(x)) gyr[y, -x] v."""
    return gap(y, c) / gap(x, c) * gyration(y, -x, v, c)


def _add(x: Array, y: Array, gx: Array, gy: Array, c: Constant) -> Array:
    s = x + y
    q = c * square(s)
    return (gx * s + q * x) / (gx * gy + q)


def _exp0(v: Array, c: Constant) -> tuple[Array, Array]:
    """expmap0(v) and its gap, which is known even where the point rounds to the boundary."""
    # A step this long crosses all of the ball that the dtype can represent.
    v, _ = shorten(v, -1.25 * math.log(jnp.finfo(v.dtype).eps), c)
    z = c * square(v)
    return tanhc_sqrt(z) * v, cosh_sqrt(z) ** -2
