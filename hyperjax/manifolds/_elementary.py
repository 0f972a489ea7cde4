"""Functions of one number whose values and derivatives stay accurate at 0 and on a TPU.

A TPU's own sinh, tanh and asinh can be off by thousands of ulps, so all are built on `exp` and
`log` here.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from hyperjax.manifolds._shapes import Constant
from hyperjax.primitives import exp, log, optimization_barrier


def safe_sqrt(z: Array) -> Array:
    """√z, with derivative 0 at 0."""
    return jnp.where(z == 0, 0, jnp.sqrt(nonzero(z)))


def nonzero(z: Array | float) -> Array:
    """`z`, with 1 in place of 0."""
    return jnp.where(z == 0, 1, z)


def _series(z: Array, coefficients: Sequence[float]) -> tuple[Array, Array]:
    """A mask of where the Taylor series is exact to rounding, and the series' value there."""
    terms, last = len(coefficients), abs(coefficients[-1])
    small = z < min(1, (float(jnp.finfo(z.dtype).eps) / (64 * last)) ** (1 / terms))
    z, total = jnp.where(small, z, 0), jnp.full_like(z, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * z + coefficient
    return small, total


def _of_square(f: Callable[[Array], Array], series: Sequence[float]) -> Callable[[Array], Array]:
    """An even f(t) as a function of z = t², with its true derivatives at 0."""

    def value(z: Array) -> Array:
        small, total = _series(z, series)
        return jnp.where(small, total, f(jnp.sqrt(jnp.where(small, 1, z))))

    # With this rule, the backward pass stores one slope, not an array for each term of the series.
    function = jax.custom_jvp(value)
    function.defjvps(lambda dz, _, z: dz * jax.jvp(value, (z,), (jnp.ones_like(z),))[1])
    return jax.jit(function)


def _tanh(t: Array) -> Array:
    decay = exp(-2 * t)
    return (1 - decay) / (1 + decay)


_COSH = [1 / math.factorial(2 * n) for n in range(8)]
_SINHC = [1 / math.factorial(2 * n + 1) for n in range(8)]
_ASINHC = [math.comb(2 * n, n) / (-4) ** n / (2 * n + 1) for n in range(8)]
_TANHC = [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075]

cosh_sqrt = _of_square(lambda t: (exp(t) + exp(-t)) / 2, _COSH)
sinhc_sqrt = _of_square(lambda t: (exp(t) - exp(-t)) / (2 * t), _SINHC)
asinhc_sqrt = _of_square(lambda t: log(t + jnp.sqrt(1 + t * t)) / t, _ASINHC)
tanhc_sqrt = _of_square(lambda t: _tanh(t) / t, _TANHC)


def sech2_sqrt(z: Array) -> Array:
    """1 - tanh²(√z), from the same exponential as `tanhc_sqrt`."""
    small, total = _series(z, _TANHC)
    decay = exp(-2 * jnp.sqrt(jnp.where(small, 1, z)))
    return jnp.where(small, 1 - z * total**2, 4 * decay / (1 + decay) ** 2)


def _asinh(w: Array, c: Constant) -> Array:
    z = c * w * w
    small, total = _series(z, _ASINHC)
    root = jnp.sqrt(nonzero(c))
    large = log(root * jnp.abs(w) + jnp.sqrt(1 + z)) / root
    return jnp.where(small, w * total, jnp.where(w < 0, -large, large))


@jax.custom_jvp
def asinh(w: Array, c: Constant) -> Array:
    """asinh(√c w) / √c, which is w at c = 0. It runs for each logit, so it must be cheap."""
    return _asinh(w, c)


asinh.defjvps(
    lambda dw, _, w, c: dw * lax.rsqrt(1 + c * w * w),
    lambda dc, _, w, c: jax.jvp(lambda c: _asinh(w, c), (c,), (dc,))[1],
)


def _sinh(v: Array, c: Constant) -> Array:
    small, total = _series(c * v * v, _SINHC)
    root = jnp.sqrt(nonzero(c))
    growth = exp(root * v)
    return jnp.where(small, v * total, (growth - 1 / growth) * (0.5 / root))


@jax.custom_jvp
def sinh(v: Array, c: Constant) -> Array:
    """sinh(√c v) / √c, the inverse of `asinh`."""
    return _sinh(v, c)


sinh.defjvps(
    lambda dv, w, v, c: dv * jnp.sqrt(1 + c * w * w),
    lambda dc, _, v, c: jax.jvp(lambda c: _sinh(v, c), (c,), (dc,))[1],
)


@jax.custom_jvp
def arc(chord: Array, c: Constant) -> Array:
    """The distance between points whose squared Minkowski `chord` is (4/c) sinh²(√c dist / 2)."""
    return asinh(safe_sqrt(chord), c / 4)


def _arc_slope(chord: Array, distance: Array, c: Constant) -> Array:
    # The barrier orders the slopes after the distances, so they can reuse the chords' memory.
    chord, _ = optimization_barrier((chord, distance))
    divisor = nonzero(chord)
    return jnp.where(chord == 0, 0, 1 / (jnp.sqrt(divisor) * jnp.sqrt(4 + c * divisor)))


# With this rule, the gradient of pairwise distances needs only the chords from the forward pass.
arc.defjvps(
    lambda dchord, distance, chord, c: dchord * _arc_slope(chord, distance, c),
    lambda dc, _, chord, c: jax.jvp(lambda c: asinh(safe_sqrt(chord), c / 4), (c,), (dc,))[1],
)
