"""Means of points, the geodesics that they trace, and the wrapped normal distribution."""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from hyperjax.manifolds._means import geodesic_weights, minimise_sqdist, shares, total
from hyperjax.manifolds._normal import Scale, normal_velocities, wrapped_log_density
from hyperjax.manifolds._numerics import Constant, gap, square
from hyperjax.manifolds._operation import ball_operation, operation
from hyperjax.manifolds._shapes import Scalar, Vector, Vectors, Weights
from hyperjax.manifolds.poincare.ball import conformal_factor
from hyperjax.manifolds.poincare.distances import sqdist
from hyperjax.manifolds.poincare.maps import expmap, logmap


@ball_operation
def einstein_midpoint(x: Vectors, c: Constant, weights: Weights = None) -> Vector:
    """The average over axis -2 in Klein coordinates, weighted by the Lorentz factors.

    It is computed without those coordinates, which run out of digits twice as early.
    """
    w = shares(x, weights) / gap(x, c)
    mass = total(w)
    centre = total(w * x) / mass
    spread = 4 * c * mass * total(w * square(x - centre))
    return (centre / (1 + spread / (2 * mass * (1 + jnp.sqrt(1 + spread)))))[..., 0, :]


@ball_operation
def frechet_mean(x: Vectors, c: Constant, weights: Weights = None) -> Vector:
    """The point with the least weighted sum of squared distances to the points on axis -2."""
    return minimise_sqdist(
        lambda x, w: einstein_midpoint(x, c, w), lambda x, y: sqdist(x, y, c), x, weights, c
    )


@ball_operation
def geodesic(t: Scalar | float, x: Vector, y: Vector, c: Constant) -> Vector:
    """The point a fraction `t` of the way from `x` to `y`. Any real `t` is allowed."""
    t = jnp.expand_dims(t, -1)
    within = (t >= 0) & (t <= 1)
    # A long step inwards from the rim magnifies the rounding of its direction; a mean does not.
    weights = geodesic_weights(jnp.where(within, t, 0), c * sqdist(x, y, c)[..., None])
    ends = jnp.stack(jnp.broadcast_arrays(x, y), axis=-2)
    between = einstein_midpoint(ends, c, jnp.concatenate(weights, axis=-1))
    start, other = jnp.where(t > 1, y, x), jnp.where(t > 1, x, y)
    beyond = expmap(start, jnp.minimum(t, 1 - t) * logmap(start, other, c), c)
    return jnp.where(within, between, beyond)


def wrapped_normal_sample(
    key: PRNGKeyArray, mean: Vector, scale: Scale, c: Constant, shape: tuple[int, ...] = ()
) -> Float[Array, "... d"]:
    """Follow geodesics from `mean` with normal velocities; `shape` adds leading axes.

    `scale` is the standard deviation in hyperbolic length, for all axes or for each.
    """
    factor = conformal_factor(mean, c)[..., None]
    velocity = normal_velocities(key, jnp.shape(mean), scale, shape, factor.dtype)
    return expmap(mean, velocity / jnp.broadcast_to(factor, velocity.shape), c)


@operation
def wrapped_normal_log_prob(x: Vector, mean: Vector, scale: Scale, c: Constant) -> Scalar:
    """The log-density of `wrapped_normal_sample`, with respect to hyperbolic volume."""
    return wrapped_log_density(2 / gap(mean, c) * logmap(mean, x, c), scale, c)
