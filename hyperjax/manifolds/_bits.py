"""Exact operations on the bits of floats, which no platform's `pow` or division could promise."""

import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array


def power_of_two(exponent: Array, dtype: DTypeLike) -> Array:
    info = jnp.finfo(dtype)
    biased = (exponent + info.maxexp - 1).astype(f"int{info.bits}")
    return lax.bitcast_convert_type(biased << info.nmant, dtype)


def binade(x: Array) -> Array:
    """The largest power of two that is at most |x|."""
    info = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(x, f"int{info.bits}")
    return lax.bitcast_convert_type(bits & (2**info.nexp - 1 << info.nmant), x.dtype)


def half_bits(x: Array) -> int:
    return (jnp.finfo(x.dtype).nmant - 1) // 2


def halves(x: Array) -> tuple[Array, Array]:
    """`x` as a sum of two parts, so short that the product of any two such parts is exact."""
    info = jnp.finfo(x.dtype)
    last = 1 << (info.nmant - half_bits(x))
    bits = lax.bitcast_convert_type(lax.stop_gradient(x), f"int{info.bits}")
    high = lax.bitcast_convert_type((bits + last // 2) & -last, x.dtype)
    return high, x - high
