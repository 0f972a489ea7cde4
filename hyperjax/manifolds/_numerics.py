"""Lengths, directions and the gap to the boundary, where the plain forms overflow or cancel."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array

from hyperjax.manifolds._elementary import nonzero, safe_sqrt
from hyperjax.manifolds._rows import Constant, scaled, signed_gap, square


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
    """A power of two by which |v|² stays in range, and its inverse."""
    squared, top = square(lax.stop_gradient(v)), jnp.finfo(v.dtype).maxexp
    huge, tiny = squared > 2.0 ** (top / 2), squared < 2.0 ** (-top / 2)
    up, down = (jnp.asarray(2.0 ** (sign * 5 * top / 8), v.dtype) for sign in (1, -1))
    return (
        jnp.where(huge, down, jnp.where(tiny, up, 1)),
        jnp.where(huge, up, jnp.where(tiny, down, 1)),
    )


class Cut(NamedTuple):
    """The vector `factor` times `base`. A further factor joins this one, and costs no pass."""

    factor: Array
    base: Array


def cut(v: Array, where: Array, size: Array) -> Cut:
    """`v`, brought to length `size` in the rows `where`."""
    scale, _ = _scales(v)
    factor = jnp.where(where, size / jnp.sqrt(jnp.where(where, square(v, scale), 1)), 1)
    return Cut(factor, scaled(jnp.where(where, scale, 1), v))


def shorten(v: Array, limit: float, c: Constant) -> tuple[Cut, Array, Array]:
    """`v` cut to √c|v| <= limit; c|v|² after that; and how much of √c|v| was cut off."""
    size = length(v)
    long = jnp.sqrt(c) * size > limit
    root = jnp.sqrt(jnp.where(long, c, 1))
    z = jnp.where(long, limit**2, c * jnp.where(long, 0, square(v)))
    return cut(v, long, limit / root), z, jnp.where(long, root * size - limit, 0)


def gap(x: Array, c: Constant) -> Array:
    """g(x) = 1 - c|x|², to nearly every digit up to the boundary, and NaN from there on."""
    g = signed_gap(x, c)
    return g * jnp.where(g > 0, 1, jnp.nan)  # As a product, it makes gradients NaN too.


def round_inside(x: Array, c: Constant, dtype: DTypeLike) -> Array:
    """Round a point of the closed ball to `dtype`, a few ulps clear of the boundary."""
    margin = float(jnp.finfo(dtype).eps) + 3 * float(jnp.finfo(x.dtype).eps)
    g = signed_gap(lax.stop_gradient(x), lax.stop_gradient(c))
    return scaled(jnp.where(g < margin, (1 - margin) / jnp.sqrt(1 - g), 1), x).astype(dtype)
