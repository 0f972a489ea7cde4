"""Lengths, directions and the gap to the boundary, where naive formulas overflow or cancel."""

import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array

from hyperjax.manifolds._elementary import nonzero, safe_sqrt
from hyperjax.manifolds._shapes import Constant
from hyperjax.primitives import scaled, signed_gap, square


def matmul(x: Array, y: Array) -> Array:
    """x yᵀ in full precision: the default is TF32 on a GPU and bfloat16 on a TPU."""
    return jnp.einsum("...nd,...md->...nm", x, y, precision=lax.Precision.HIGHEST)


def length(v: Array) -> Array:
    """|v|, even where |v|² would overflow or underflow. Its gradient at 0 is 0."""
    scale, unit = _scales(v)
    return safe_sqrt(square(v, scale)) * unit


def direction(v: Array) -> Array:
    """v / |v|, and 0 for 0."""
    scale, _ = _scales(v)
    squared = square(v, scale)
    return scaled(jnp.where(squared == 0, 0, 1 / jnp.sqrt(nonzero(squared))), scaled(scale, v))


def _scales(v: Array) -> tuple[Array, Array]:
    """A power of two s for which |s v|² neither overflows nor underflows, and 1 / s."""
    squared, top = square(lax.stop_gradient(v)), jnp.finfo(v.dtype).maxexp
    huge, tiny = squared > 2.0 ** (top / 2), squared < 2.0 ** (-top / 2)
    up, down = (jnp.asarray(2.0 ** (sign * 5 * top / 8), v.dtype) for sign in (1, -1))
    return (
        jnp.where(huge, down, jnp.where(tiny, up, 1)),
        jnp.where(huge, up, jnp.where(tiny, down, 1)),
    )


def clip_length(v: Array, r: Array) -> Array:
    """`v`, shortened to length `r` if it is longer."""
    (scale, _), long = _scales(v), ~(length(v) <= r)
    factor = jnp.where(long, r, 1) / jnp.sqrt(jnp.where(long, square(v, scale), 1))
    return scaled(factor, scaled(jnp.where(long, scale, 1), v))


def rescale_overflow(v: Array, c: Constant) -> tuple[Array, Array, Array]:
    """s v, c|s v|² and s, for a scale s that is 1 unless c|v|² comes near to overflowing.

    A rescaled vector still has √c|s v| above 10⁶, where tanh is 1.
    """
    top = jnp.finfo(v.dtype).maxexp
    down, floor = jnp.full((1,) * v.ndim, 2.0 ** (-top * 5 / 8), v.dtype), 2.0 ** (-top * 15 / 32)
    probe = lax.stop_gradient(c * square(v, down))
    scale = jnp.where(probe > floor**2, floor * lax.rsqrt(probe), 1)
    return scaled(scale, v), c * square(v, scale), scale


def gap(x: Array, c: Constant) -> Array:
    """g(x) = 1 - c|x|², to nearly every digit up to the boundary, and NaN from there on."""
    g = signed_gap(x, c)
    return g * jnp.where(g > 0, 1, jnp.nan)  # Multiplying by NaN makes the gradient NaN too.


def round_inside(x: Array, c: Constant, dtype: DTypeLike) -> Array:
    """Round a point of the closed ball to `dtype`, a few ulps clear of the boundary."""
    margin = float(jnp.finfo(dtype).eps) + 3 * float(jnp.finfo(x.dtype).eps)
    g = signed_gap(lax.stop_gradient(x), lax.stop_gradient(c))
    return scaled(jnp.where(g < margin, (1 - margin) / jnp.sqrt(1 - g), 1), x).astype(dtype)
