"""The wrapped normal distribution's formulas that the ball and the hyperboloid have in common."""

import math

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from hyperjax.manifolds._elementary import sinhc_sqrt
from hyperjax.manifolds._shapes import Constant
from hyperjax.primitives import log, optimization_barrier, row_sum, scaled, square

Scale = Float[Array, "*#batch #d"] | float


def normal_velocities(
    key: PRNGKeyArray,
    event: tuple[int, ...],
    scale: Scale,
    shape: tuple[int, ...],
    dtype: DTypeLike,
) -> Array:
    """Normal draws of shape `shape` followed by the broadcast of `event` and `scale`."""
    shape = (*shape, *jnp.broadcast_shapes(event, jnp.shape(scale)))
    # Without the barrier, XLA draws the numbers again for each use.
    draws = optimization_barrier(jax.random.normal(key, shape, dtype))
    return draws * jnp.broadcast_to(jnp.asarray(scale, dtype), shape)


def wrapped_log_density(v: Array, scale: Scale, c: Constant) -> Array:
    """The log-density at the end of a geodesic whose velocity `v` is normal with this `scale`."""
    scale, d = jnp.atleast_1d(scale), v.shape[-1]
    log_normaliser = d * math.log(2 * math.pi) / 2 + d // scale.shape[-1] * row_sum(log(scale))
    log_jacobian = (d - 1) * log(sinhc_sqrt(c * square(v)))
    return -(square(scaled(1 / scale, v)) / 2 + log_normaliser + log_jacobian)[..., 0]
