"""The parts of the wrapped normal distribution that do not depend on the model."""

import math

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from hyperjax.manifolds._numerics import Constant, sinhc_sqrt, square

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
    return jax.random.normal(key, shape, dtype) * jnp.broadcast_to(jnp.asarray(scale, dtype), shape)


def wrapped_log_density(v: Array, scale: Scale, c: Constant) -> Array:
    """The log-density at the end of a geodesic whose velocity `v` is normal with this `scale`."""
    normal = -((v / scale) ** 2 + math.log(2 * math.pi)) / 2 - jnp.log(scale)
    spreading = (v.shape[-1] - 1) * jnp.log(sinhc_sqrt(c * square(v)))
    return jnp.sum(normal, axis=-1) - spreading[..., 0]
