"""One step of an optimiser along a geodesic of the ball."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from hyperjax.manifolds._elementary import sech2_sqrt, tanhc_sqrt
from hyperjax.manifolds._numerics import gap, rescale_overflow, round_inside
from hyperjax.manifolds.poincare.maps import gyrate
from hyperjax.primitives import binade, scaled, square

_GOLDEN_RATIO = 0x9E3779B9  # The fractional part of the golden ratio, in units of 2⁻³².


@jax.jit
def geodesic_step(
    x: Array, v: Array, time: Array | float, moment: Array, c: float, count: Array
) -> tuple[Array, Array]:
    """The change in `x` as it follows `v` for `time`, and the parallel transport of `moment`.

    Both vectors are in the orthonormal frame. The change is in float32 at least, since rounding it
    to half precision could move the point out of the ball.
    """
    stored, working = x.dtype, jnp.promote_types(x.dtype, jnp.float32)
    x, v, time, carried = (jnp.asarray(a, working) for a in (x, v, time, moment))
    with jax.numpy_rank_promotion("allow"):
        v, z, _ = rescale_overflow(v, c * time**2 / 4)
        y, gx, gy = scaled(tanhc_sqrt(z) * time / 2, v), gap(x, c), sech2_sqrt(z)
        # `change` is (x ⊕ y) - x, in a form that stays accurate when it is far shorter than x.
        factor = gx / (gx * gy + c * square(x + y))
        change = scaled(factor, y) + scaled(factor * z * tanhc_sqrt(z) ** 2, x)
        new = round_inside(x + _dithered(change, x, stored, count), c, stored)
        return new.astype(working) - x, gyrate(x, x + y, carried, gx, gy, c).astype(moment.dtype)


def _dithered(change: Array, x: Array, dtype: DTypeLike, count: Array) -> Array:
    """`change`, offset by under half an ulp of `x`, so that rounding keeps it on average.

    Near the boundary a whole step is shorter than an ulp, and a point would never move again.
    """
    fraction = (count.astype(jnp.uint32) * jnp.uint32(_GOLDEN_RATIO)).astype(x.dtype) * 2.0**-32
    offset = (fraction - 0.5) * float(jnp.finfo(dtype).eps) * binade(x)
    return jnp.where(change == 0, 0, change + offset)
