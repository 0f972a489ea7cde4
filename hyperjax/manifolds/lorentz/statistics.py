"""Means of points, the geodesics that they trace, and the wrapped normal distribution."""

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from hyperjax.manifolds._elementary import asinhc_sqrt, cosh_sqrt, sinhc_sqrt
from hyperjax.manifolds._means import (
    for_each,
    geodesic_weights,
    minimise_sqdist,
    normalised_weights,
    total,
)
from hyperjax.manifolds._normal import normal_velocities, wrapped_log_density
from hyperjax.manifolds._operation import operation
from hyperjax.manifolds._shapes import Constant, Scalar, Vector, Vectors, Weights
from hyperjax.manifolds.lorentz._coordinates import (
    chord,
    gamma,
    heading,
    point,
    space_of,
    squared_distance,
)
from hyperjax.manifolds.lorentz.hyperboloid import project
from hyperjax.primitives import dot, scaled, square

Scale = Float[Array, "*#batch #d-1"] | float


@operation
def einstein_midpoint(x: Vectors, c: Constant, weights: Weights = None) -> Vector:
    """The weighted sum over axis -2, scaled back onto the hyperboloid.

    Args:
        x: Points of shape (..., n, d + 1).
        c: The curvature is -c.
        weights: At least 0, of shape (..., n), or None for equal ones. If all are 0, the result is
            the origin.

    >>> print(einstein_midpoint([[1.25, 0.75, 0], [2.6, 0, 2.4]], c=1, weights=[3, 1]))
    [1.1691... 0.4142... 0.4418...]
    """
    return point(midpoint(space_of(x), weights, c), c)


@operation
def frechet_mean(x: Vectors, c: Constant, weights: Weights = None) -> Vector:
    """The point with the least weighted sum of squared distances to the points on axis -2.

    Args:
        x: Points of shape (..., n, d + 1).
        c: The curvature is -c.
        weights: At least 0, of shape (..., n), or None for equal ones. If all are 0, the result is
            the origin.

    >>> print(frechet_mean([[1.25, 0.75, 0], [2.6, 0, 2.4]], c=1, weights=[3, 1]))
    [1.1594... 0.4543... 0.3712...]
    """
    mean = minimise_sqdist(
        lambda x, w: midpoint(x, w, c),
        lambda x, y: squared_distance(x, y, c)[..., 0],
        space_of(x),
        weights,
        c,
    )
    return point(mean, c)


@operation
def geodesic(t: Scalar | float, x: Vector, y: Vector, c: Constant) -> Vector:
    """The point a fraction `t` of the way from `x` to `y`. Any real `t` is allowed.

    Args:
        t: A number, or one for each pair of points.
        x: Points on the hyperboloid, of shape (..., d + 1).
        y: Other points, which broadcast against `x`.
        c: The curvature is -c.

    >>> print(geodesic(0.25, [1.25, 0.75, 0], [2.6, 0, 2.4], c=1))
    [1.1594... 0.4543... 0.3712...]
    """
    x, y = space_of(x), space_of(y)
    wx, wy = geodesic_weights(jnp.expand_dims(t, -1), c * squared_distance(x, y, c))
    return point(scaled(wx, x) + scaled(wy, y), c)


def wrapped_normal_sample(
    key: PRNGKeyArray, mean: Vector, scale: Scale, c: Constant, shape: tuple[int, ...] = ()
) -> Float[Array, "... d"]:
    """The image of `poincare.wrapped_normal_sample` under `from_poincare`.

    Args:
        key: A JAX random key.
        mean: The centre, of shape (..., d + 1).
        scale: The standard deviation in hyperbolic length: a number, or of shape (..., 1) or (...,
            d).
        c: The curvature is -c.
        shape: The leading axes to add, with one sample for each entry.

    >>> import jax
    >>> print(wrapped_normal_sample(jax.random.key(0), [1.25, 0.75, 0], 0.5, c=1, shape=(4,)).shape)
    (4, 3)
    """
    space = space_of(project(mean, c))
    return _follow(mean, normal_velocities(key, space.shape, scale, shape, space.dtype), c)


@operation
def _follow(x: Vector, v: Float[Array, "*#batch d-1"], c: Constant) -> Vector:
    """`expmap` at `x`, of the velocity whose parallel transport to the origin is `v`."""
    x, z = space_of(x), c * square(v)
    radial = c * dot(x, v) / (1 + gamma(x, c))
    return point(scaled(cosh_sqrt(z) + sinhc_sqrt(z) * radial, x) + scaled(sinhc_sqrt(z), v), c)


@operation
def wrapped_normal_log_prob(x: Vector, mean: Vector, scale: Scale, c: Constant) -> Scalar:
    """The log-density of `wrapped_normal_sample`, with respect to hyperbolic volume.

    Args:
        x: Points on the hyperboloid, of shape (..., d + 1).
        mean: The centre, of shape (..., d + 1).
        scale: The standard deviation in hyperbolic length: a number, or of shape (..., 1) or (...,
            d).
        c: The curvature is -c.

    >>> print(wrapped_normal_log_prob([2.6, 0, 2.4], mean=[1.25, 0.75, 0], scale=0.5, c=1))
    -7.7914...
    """
    mean, x = space_of(mean), space_of(x)
    z = c * chord(mean, x, c) / 4
    v = scaled(asinhc_sqrt(z) / jnp.sqrt(1 + z), heading(mean, x, z, c))
    return wrapped_log_density(v, scale, c)


def midpoint(x: Array, weights: Array | None, c: Constant) -> Array:
    w = normalised_weights(x, weights)
    centre = total(scaled(w, x))
    # The squared Minkowski norm of the weighted sum would cancel. So it is computed from the chords
    # to the point whose space coordinates are `centre`.
    dispersion = c * total(w * chord(x, for_each(centre, x), c)) / 2
    squared = 1 + dispersion * (1 + total(w * gamma(x, c)) / gamma(centre, c))
    return scaled(1 / jnp.sqrt(squared), centre)[..., 0, :]
