"""Sums along rows and products with one number a row, from which every formula is built.

The sums keep the last axis, with length 1. On a CPU, XLA hands a plain sum to a library that is
slow on short rows and that needs its terms in memory, and it repeats a row's arithmetic for each
entry of the row. These functions avoid both, in gradients too. Other platforms get plain code.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import ad
from jaxtyping import Array, Float

from hyperjax.manifolds._bits import half_bits, halves, power_of_two
from hyperjax.primitives import primitive

Constant = Float[Array, ""] | float

# Shorter rows are summed by one unrolled loop, several rows at a time.
_LONG_ROW = 24


def row_sum(x: Array, axis: int = -1) -> Array:
    """The sum along `axis`, which counts from the end."""
    return _sum_p.bind(x, axis=axis)


def repeat(x: Array, size: int, axis: int = -1) -> Array:
    """A broadcast of one axis, whose gradient is a `row_sum`."""
    return _repeat_p.bind(x, size=size, axis=axis)


def dot(x: Array, y: Array) -> Array:
    return row_sum(x * y)


def spread(factor: Array, v: Array) -> Array:
    """`factor`, repeated along the rows of `v` if it has one number a row."""
    return repeat(factor, v.shape[-1]) if factor.shape[-1:] == (1,) else factor


def scaled(factor: Array, v: Array) -> Array:
    return spread(factor, v) * v


def square(x: Array, scale: Array | None = None) -> Array:
    """|x|², or |scale x|² for one `scale` a row, which is not differentiated."""
    return _square_p.bind(x) if scale is None else _scaled_square_p.bind(x, scale)


def signed_gap(x: Array, c: Constant) -> Array:
    """1 - c|x|², to nearly every digit even where it cancels."""
    c = jnp.asarray(c, x.dtype)
    return _gap_p.bind(x, c.reshape((1,) * x.ndim))


def _sum(x: Array, *, axis: int) -> Array:
    return jnp.sum(x, axis, keepdims=True)


def _sum_on_cpu(x: Array, *, axis: int) -> Array:
    size, axis = x.shape[axis], x.ndim + axis

    def fused_sum(x: Array) -> Array:
        # XLA does not take this for a sum, so it compiles it in one loop with its terms.
        return lax.reduce(x, np.zeros((), x.dtype), lambda a, b: a - (-b), [axis])

    if size < _LONG_ROW:
        return jnp.expand_dims(fused_sum(x), axis)
    # The library is fast on what is left once up to eight parts of the row are added in that way.
    parts = max(n for n in range(1, min(8, size // 8) + 1) if size % n == 0)
    x = fused_sum(x.reshape(*x.shape[:axis], parts, size // parts, *x.shape[axis + 1 :]))
    return lax.optimization_barrier(_sum(x, axis=axis))  # Or the library takes on what follows.


def _repeat(x: Array, *, size: int, axis: int) -> Array:
    shape = list(x.shape)
    shape[axis] = size
    return jnp.broadcast_to(x, shape)


def _repeat_on_cpu(x: Array, *, size: int, axis: int) -> Array:
    return _repeat(lax.optimization_barrier(x), size=size, axis=axis)


def _rescale(x: Array, scale: Array | None = None) -> Array:
    # Without the `where`, XLA turns (s x)² into s² x² when `x` is a constant.
    return x if scale is None else jnp.where(scale == 1, x, scaled(scale, x))


def _square(x: Array, scale: Array | None = None) -> Array:
    return row_sum(_rescale(x, scale) ** 2)


def _square_on_cpu(x: Array, scale: Array | None = None) -> Array:
    """In float64, so that one pass over `x` serves for its square, its length and its gap."""
    if x.dtype == jnp.float64:
        return _square(x, scale)
    wide = _square(x.astype(jnp.float64))
    return (wide if scale is None else wide * scale.astype(wide.dtype) ** 2).astype(x.dtype)


def _gap(x: Array, c: Array) -> Array:
    # On a power-of-two grid this coarse, the squares and all their partial sums are exact.
    bits = half_bits(x) + jnp.frexp(c)[1] // 2
    coarse = jnp.round(x * power_of_two(bits, x.dtype)) * power_of_two(-bits, x.dtype)
    (c1, c2), (s1, s2) = halves(c), halves(_square(coarse))
    return 1 - c1 * s1 - c1 * s2 - c2 * s1 - c2 * s2 - c * dot(x - coarse, x + coarse)


def _gap_on_cpu(x: Array, c: Array) -> Array:
    if x.dtype == jnp.float64:
        return _gap(x, c)
    return (1 - c.astype(jnp.float64) * _square(x.astype(jnp.float64))).astype(x.dtype)


_sum_p = primitive(_sum, cpu=_sum_on_cpu)
_repeat_p = primitive(_repeat, cpu=_repeat_on_cpu)
_square_p, _scaled_square_p = (primitive(_square, cpu=_square_on_cpu) for _ in range(2))
_gap_p = primitive(_gap, cpu=_gap_on_cpu)

ad.deflinear2(_sum_p, lambda back, x, axis: [repeat(back, x.aval.shape[axis], axis)])
ad.deflinear2(_repeat_p, lambda back, x, size, axis: [row_sum(back, axis)])
ad.defjvp(_square_p, lambda dx, x: 2 * dot(x, dx))
ad.defjvp(_scaled_square_p, lambda dx, x, s: 2 * dot(scaled(s, x), scaled(s, dx)), None)
ad.defjvp(_gap_p, lambda dx, x, c: -2 * c * dot(x, dx), lambda dc, x, c: -dc * square(x))
