"""Building blocks that keep their digits, and their derivatives, where the plain forms do not.

Reductions here keep the last axis, with length 1, so that they broadcast against vectors.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

Constant = Float[Array, ""] | float


def dot(x: Array, y: Array) -> Array:
    return jnp.sum(x * y, axis=-1, keepdims=True)


def square(x: Array) -> Array:
    return dot(x, x)


def matmul(x: Array, y: Array) -> Array:
    """x yᵀ in full precision: the default is TF32 on a GPU and bfloat16 on a TPU."""
    return jnp.einsum("...nd,...md->...nm", x, y, precision=lax.Precision.HIGHEST)


def safe_sqrt(z: Array) -> Array:
    """√z, with derivative 0 at 0."""
    return jnp.where(z == 0, 0, jnp.sqrt(jnp.where(z == 0, 1, z)))


def length(v: Array) -> Array:
    """|v|, even where |v|² would overflow or underflow. Its gradient at 0 is 0."""
    v, unit = _rescaled(v)
    return safe_sqrt(square(v)) * unit


def direction(v: Array) -> Array:
    """v / |v|, and 0 for 0."""
    v, _ = _rescaled(v)
    squared = square(v)
    return jnp.where(squared == 0, 0, 1 / jnp.sqrt(jnp.where(squared == 0, 1, squared))) * v


def _rescaled(v: Array) -> tuple[Array, Array]:
    """`v` in a unit that keeps |v|² in range, and that unit, a power of two."""
    squared, top = square(lax.stop_gradient(v)), jnp.finfo(v.dtype).maxexp
    huge, tiny = squared > 2.0 ** (top / 2), squared < 2.0 ** (-top / 2)
    step = jnp.asarray(2.0 ** (5 * top / 8), v.dtype)
    unit = jnp.where(huge, step, jnp.where(tiny, 1 / step, 1))
    # Without the `where`, XLA turns (s v)² into s² v² when `v` is a constant.
    return jnp.where(huge | tiny, 1 / unit * v, v), unit


def shorten(v: Array, limit: float, c: Constant) -> tuple[Array, Array]:
    """`v` cut to √c|v| <= limit, and how much of √c|v| was cut off."""
    size = length(v)
    long = jnp.sqrt(c) * size > limit
    root = jnp.sqrt(jnp.where(long, c, 1))
    return jnp.where(long, limit / root * direction(v), v), jnp.where(long, root * size - limit, 0)


def _series(z: Array, coefficients: Sequence[float]) -> tuple[Array, Array]:
    """Where z is small enough for a Taylor series to be exact, and the series there."""
    small = z < float(jnp.finfo(z.dtype).eps) ** (1 / len(coefficients))
    z, total = jnp.where(small, z, 0), jnp.full_like(z, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * z + coefficient
    return small, total


def _of_square(f: Callable[[Array], Array], series: Sequence[float]) -> Callable[[Array], Array]:
    """An even f(t) as a function of z = t², with its true derivatives at 0."""

    def function(z: Array) -> Array:
        small, total = _series(z, series)
        return jnp.where(small, total, f(jnp.sqrt(jnp.where(small, 1, z))))

    return function


_COSH = [1 / math.factorial(2 * n) for n in range(8)]
_SINHC = [1 / math.factorial(2 * n + 1) for n in range(8)]
_ASINHC = [math.comb(2 * n, n) / (-4) ** n / (2 * n + 1) for n in range(8)]
_TANHC = [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075]

cosh_sqrt = _of_square(jnp.cosh, _COSH)
sinhc_sqrt = _of_square(lambda t: jnp.sinh(t) / t, _SINHC)
asinhc_sqrt = _of_square(lambda t: jnp.arcsinh(t) / t, _ASINHC)
tanhc_sqrt = _of_square(lambda t: jnp.tanh(t) / t, _TANHC)


def _asinh(w: Array, c: Constant) -> Array:
    z = c * w * w
    small, total = _series(z, _ASINHC)
    root = jnp.sqrt(jnp.where(c == 0, 1, c))
    large = jnp.log(root * jnp.abs(w) + jnp.sqrt(1 + z)) / root
    return jnp.where(small, w * total, jnp.where(w < 0, -large, large))


@jax.custom_jvp
def asinh(w: Array, c: Constant) -> Array:
    """asinh(√c w) / √c, which is w at c = 0. It runs once a logit, so it is kept cheap."""
    return _asinh(w, c)


asinh.defjvps(
    lambda dw, _, w, c: dw * lax.rsqrt(1 + c * w * w),
    lambda dc, _, w, c: jax.jvp(lambda c: _asinh(w, c), (c,), (dc,))[1],
)


@jax.custom_jvp
def arc(chord: Array, c: Constant) -> Array:
    """The distance between points whose squared Minkowski `chord` is (4/c) sinh²(√c dist / 2)."""
    return asinh(safe_sqrt(chord), c / 4)


def _arc_slope(chord: Array, distance: Array, c: Constant) -> Array:
    # Once the distances are known, the slopes can take the chords' memory.
    chord, _ = lax.optimization_barrier((chord, distance))
    apart = jnp.where(chord == 0, 1, chord)
    return jnp.where(chord == 0, 0, lax.rsqrt(apart) * lax.rsqrt(4 + c * apart))


# With its own rule, the gradient of all pairs keeps no array but the chords.
arc.defjvps(
    lambda dchord, distance, chord, c: dchord * _arc_slope(chord, distance, c),
    lambda dc, _, chord, c: jax.jvp(lambda c: asinh(safe_sqrt(chord), c / 4), (c,), (dc,))[1],
)


def halves(x: Array) -> tuple[Array, Array]:
    """`x` as a sum of two parts, so short that the product of any two such parts is exact."""
    high = lax.reduce_precision(lax.stop_gradient(x), jnp.finfo(x.dtype).nexp, _half_bits(x))
    return high, x - high


def _half_bits(x: Array) -> int:
    return (jnp.finfo(x.dtype).nmant - 1) // 2


def gap(x: Array, c: Constant) -> Array:
    """g(x) = 1 - c|x|², to nearly every digit up to the boundary, and NaN from there on."""
    g = signed_gap(x, c)
    return g * jnp.where(g > 0, 1, jnp.nan)  # As a product, it makes gradients NaN too.


@jax.custom_jvp
def signed_gap(x: Array, c: Constant) -> Array:
    """1 - c|x|², with the leading half of the digits cancelled in exact arithmetic."""
    # On a power-of-two grid this coarse, the squares and all their partial sums are exact.
    steps = jnp.ldexp(jnp.ones((), x.dtype), _half_bits(x) + jnp.frexp(c)[1] // 2)
    coarse = jnp.round(x * steps) * (1 / steps)
    (c1, c2), (s1, s2) = halves(jnp.asarray(c)), halves(square(coarse))
    return 1 - c1 * s1 - c1 * s2 - c2 * s1 - c2 * s2 - c * dot(x - coarse, x + coarse)


signed_gap.defjvps(lambda dx, _, x, c: -2 * c * dot(x, dx), lambda dc, _, x, c: -dc * square(x))


def round_inside(x: Array, c: Constant, dtype: DTypeLike) -> Array:
    """Round a point of the closed ball to `dtype`, a few ulps clear of the boundary."""
    margin = float(jnp.finfo(dtype).eps) + 3 * float(jnp.finfo(x.dtype).eps)
    g = signed_gap(lax.stop_gradient(x), lax.stop_gradient(c))
    return (x * jnp.where(g < margin, (1 - margin) / jnp.sqrt(1 - g), 1)).astype(dtype)
