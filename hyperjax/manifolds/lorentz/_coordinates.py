"""Arithmetic on the space coordinates of points and tangents."""

import jax.numpy as jnp
from jaxtyping import Array

from hyperjax.manifolds._bits import halves
from hyperjax.manifolds._elementary import asinhc_sqrt, nonzero, safe_sqrt
from hyperjax.manifolds._rows import Constant, dot, scaled, spread, square


def space_of(x: Array) -> Array:
    if x.shape[-1] < 2:
        raise ValueError(f"expected a time and at least one space coordinate, got shape {x.shape}")
    return x[..., 1:]


def join(time: Array, space: Array) -> Array:
    # On a CPU this is up to three times as fast as a concatenation.
    padded = jnp.pad(space, [(0, 0)] * (space.ndim - 1) + [(1, 0)])
    return jnp.where(jnp.arange(padded.shape[-1]) == 0, spread(time, padded), padded)


def gamma(x: Array, c: Constant) -> Array:
    return jnp.sqrt(1 + c * square(x))


def point(x: Array, c: Constant, known_gamma: Array | None = None) -> Array:
    time = (gamma(x, c) if known_gamma is None else known_gamma) / jnp.sqrt(nonzero(c))
    return join(jnp.where(c == 0, jnp.inf, time), x)


def tangent(x: Array, v: Array, c: Constant) -> Array:
    return join(safe_sqrt(jnp.asarray(c)) * dot(scaled(1 / gamma(x, c), x), v), v)


def to_origin(x: Array, v: Array, c: Constant, xx: Array | None = None) -> Array:
    """Carry a tangent vector to the origin, which divides its radial part by γ. `xx` is |x|²."""
    xx = square(x) if xx is None else xx
    factor = jnp.sqrt(1 + c * xx)
    # Far out, v is nearly parallel to x. That multiple of x is first taken off without rounding.
    multiple, _ = halves(c * dot(x, v) / (1 + c * xx))
    high, low = halves(x)
    rest = v - scaled(multiple, high) - scaled(multiple, low)
    # There the radial part goes whole, by a unit vector that is exact along an axis.
    far = factor > 2
    size = jnp.sqrt(jnp.where(far, xx, 1))
    unit = x / spread(size, x)
    radial = dot(unit, rest) * jnp.where(far, 1, c / (factor * (1 + factor)))
    kept = (multiple * size + jnp.where(far, radial, 0)) / factor
    return rest - scaled(radial, unit) + scaled(kept, unit)


def heading(x: Array, y: Array, z: Array, c: Constant) -> Array:
    """The tangent y - (1 + 2z) x from `x` to `y`, carried to the origin; z = c chord / 4."""
    return to_origin(x, y - x, c) - scaled(2 * z / gamma(x, c), x)


def chord_terms(xx: Array, yy: Array, c: Constant) -> Array:
    """2 (γ(x) γ(y) - 1) / c, from the squared norms."""
    product = 1 + jnp.sqrt(1 + c * xx) * jnp.sqrt(1 + c * yy)
    return 2 * ((xx + yy) / product + c * xx / product * yy)


def chord(x: Array, y: Array, c: Constant) -> Array:
    """The squared Minkowski length of x - y, which is (4/c) sinh²(√c dist / 2)."""
    xx, yy = square(x), square(y)
    nearer, least = jnp.where(xx < yy, x, y), jnp.where(xx < yy, xx, yy)
    along = dot(nearer, x - y)
    xy = least + jnp.where(xx < yy, -along, along)
    obtuse = chord_terms(xx, yy, c) - 2 * xy
    # That cancels at an acute angle. Multiplied by its conjugate, it is a sum of squares.
    conjugate = 1 + jnp.sqrt(1 + c * xx) * jnp.sqrt(1 + c * yy) + c * jnp.where(xy < 0, 0, xy)
    acute = 2 * (1 + c * least) / conjugate * square(to_origin(nearer, x - y, c, least))
    return jnp.where(xy < 0, obtuse, acute)


def squared_distance(x: Array, y: Array, c: Constant) -> Array:
    squared = chord(x, y, c)
    return squared * asinhc_sqrt(c * squared / 4) ** 2
