"""Means of points, the geodesics that they trace, and the wrapped normal distribution."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from hyperjax.manifolds._elementary import asinhc_sqrt, nonzero
from hyperjax.manifolds._means import (
    for_each,
    geodesic_weights,
    minimise_sqdist,
    normalised_weights,
    total,
)
from hyperjax.manifolds._normal import Scale, normal_velocities, wrapped_log_density
from hyperjax.manifolds._numerics import gap
from hyperjax.manifolds._operation import ball_operation, operation
from hyperjax.manifolds._shapes import Constant, Scalar, Vector, Vectors, Weights
from hyperjax.manifolds.poincare.distances import sqdist
from hyperjax.manifolds.poincare.maps import follow, velocity
from hyperjax.primitives import scaled, square


@ball_operation
def einstein_midpoint(x: Vectors, c: Constant, weights: Weights = None) -> Vector:
    """The average over axis -2 in Klein coordinates, weighted by the Lorentz factors.

    It is computed without those coordinates, which run out of digits twice as early.

    Args:
        x: Points of shape (..., n, d).
        c: The curvature is -c.
        weights: At least 0, of shape (..., n), or None for equal ones. If all are 0, the result is
            the origin.

    >>> print(einstein_midpoint([[0.3, 0.1], [-0.2, 0.6]], c=1, weights=[3, 1]))
    [0.1189... 0.2379...]
    """
    w = normalised_weights(x, weights) / gap(x, c)
    mass = nonzero(total(w))
    centre = scaled(1 / mass, total(scaled(w, x)))
    dispersion = 4 * c * mass * total(w * square(x - for_each(centre, x)))
    return scaled(_shrinkage(mass, dispersion), centre)[..., 0, :]


def _shrinkage(mass: Array, dispersion: Array) -> Array:
    """The Einstein midpoint over the Euclidean mean of the points with weights w / g(x)."""
    return 1 / (1 + dispersion / (2 * mass * (1 + jnp.sqrt(1 + dispersion))))


@ball_operation
def frechet_mean(x: Vectors, c: Constant, weights: Weights = None) -> Vector:
    """The point with the least weighted sum of squared distances to the points on axis -2.

    Args:
        x: Points of shape (..., n, d).
        c: The curvature is -c.
        weights: At least 0, of shape (..., n), or None for equal ones. If all are 0, the result is
            the origin.

    >>> print(frechet_mean([[0.3, 0.1], [-0.2, 0.6]], c=1, weights=[3, 1]))
    [0.1421... 0.2181...]
    """
    return minimise_sqdist(
        lambda x, w: einstein_midpoint(x, c, w), lambda x, y: sqdist(x, y, c), x, weights, c
    )


@ball_operation
def geodesic(t: Scalar | float, x: Vector, y: Vector, c: Constant) -> Vector:
    """The point a fraction `t` of the way from `x` to `y`. Any real `t` is allowed.

    Args:
        t: A number, or one for each pair of points.
        x: Points in the ball, of shape (..., d).
        y: Other points, which broadcast against `x`.
        c: The curvature is -c.

    >>> print(geodesic(0.25, [0.3, 0.1], [-0.2, 0.6], c=1))
    [0.1421... 0.2181...]
    """
    t, d, gx, gy = jnp.expand_dims(t, -1), y - x, gap(x, c), gap(y, c)
    within, q = (t >= 0) & (t <= 1), c * square(d)
    # Between x and y, the result is a weighted mean of the two. A long `expmap` inwards from the
    # boundary would magnify the rounding error of its direction.
    z = q / (gx * gy)
    a, b = geodesic_weights(jnp.where(within, t, 0), 4 * z * asinhc_sqrt(z) ** 2)
    wx, wy = a / (gx * (a + b)), b / (gy * (a + b))
    factor = _shrinkage(wx + wy, 4 * q * wx * wy) / (wx + wy)
    between = scaled(factor * wx, x) + scaled(factor * wy, y)

    start, g, other = (jnp.where(t > 1, *pair) for pair in ((y, x), (gy, gx), (gx, gy)))
    v = velocity(start, jnp.where(t > 1, -d, d), g, other, q)
    return jnp.where(within, between, follow(start, v, jnp.minimum(t, 1 - t), g, c))


def wrapped_normal_sample(
    key: PRNGKeyArray, mean: Vector, scale: Scale, c: Constant, shape: tuple[int, ...] = ()
) -> Float[Array, "... d"]:
    """Follow geodesics from `mean` with normal velocities; `shape` adds leading axes.

    `scale` is the standard deviation in hyperbolic length, for all axes or for each.

    Args:
        key: A JAX random key.
        mean: The centre, of shape (..., d).
        scale: The standard deviation in hyperbolic length: a number, or of shape (..., 1) or (...,
            d).
        c: The curvature is -c.
        shape: The leading axes to add, with one sample for each entry.

    >>> import jax
    >>> print(wrapped_normal_sample(jax.random.key(0), [0.3, 0.1], 0.5, c=1, shape=(4,)).shape)
    (4, 2)
    """
    dtype = jnp.result_type(float, jnp.asarray(mean))
    return _follow(mean, normal_velocities(key, np.shape(mean), scale, shape, dtype), c)


@ball_operation
def _follow(mean: Vector, v: Vector, c: Constant) -> Vector:
    """`expmap` of a velocity that is given in hyperbolic length."""
    g = gap(mean, c)
    return follow(mean, v, g / 2, g, c)


@operation
def wrapped_normal_log_prob(x: Vector, mean: Vector, scale: Scale, c: Constant) -> Scalar:
    """The log-density of `wrapped_normal_sample`, with respect to hyperbolic volume.

    Args:
        x: Points in the ball, of shape (..., d).
        mean: The centre, of shape (..., d).
        scale: The standard deviation in hyperbolic length: a number, or of shape (..., 1) or (...,
            d).
        c: The curvature is -c.

    >>> print(wrapped_normal_log_prob([-0.2, 0.6], mean=[0.3, 0.1], scale=0.5, c=1))
    -6.7384...
    """
    d, g = x - mean, gap(mean, c)
    v = velocity(mean, d, g, gap(x, c), c * square(d))
    return wrapped_log_density(scaled(2 / g, v), scale, c)
