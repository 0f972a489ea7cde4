"""Arithmetic on the space coordinates of points and tangents."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from hyperjax.manifolds._elementary import asinhc_sqrt, nonzero, safe_sqrt
from hyperjax.manifolds._shapes import Constant
from hyperjax.primitives import broadcast, dot, halves, scaled, square


def space_of(x: Array) -> Array:
    if x.shape[-1] < 2:
        raise ValueError(f"expected a time and at least one space coordinate, got shape {x.shape}")
    return x[..., 1:]


def join(time: Array, space: Array) -> Array:
    # On a CPU this is up to three times as fast as a concatenation.
    padded = jnp.pad(space, [(0, 0)] * (space.ndim - 1) + [(1, 0)])
    return jnp.where(jnp.arange(padded.shape[-1]) == 0, broadcast(time, padded), padded)


def gamma(x: Array, c: Constant) -> Array:
    return jnp.sqrt(1 + c * square(x))


def point(x: Array, c: Constant, known_gamma: Array | None = None) -> Array:
    time = (gamma(x, c) if known_gamma is None else known_gamma) / jnp.sqrt(nonzero(c))
    return join(jnp.where(c == 0, jnp.inf, time), x)


def tangent(x: Array, v: Array, c: Constant) -> Array:
    return join(safe_sqrt(jnp.asarray(c)) * dot(scaled(1 / gamma(x, c), x), v), v)


def to_origin(x: Array, v: Array, c: Constant) -> Array:
    """Carry a tangent vector to the origin, which divides its radial component by γ."""
    return _shrink_radially(x, square(x), v, c, twice=False)


@jax.custom_jvp
def squared_norm(x: Array, xx: Array, v: Array, c: Constant) -> Array:
    """|v|² - c⟨x, v⟩² / γ², the squared length of a tangent vector, given xx = |x|²."""
    return square(_shrink_radially(x, xx, v, c, twice=False))


def _slope(x: Array, xx: Array, v: Array, c: Constant, change: Array) -> Array:
    return 2 * dot(_shrink_radially(x, xx, v, c, twice=True), change)


# These closed forms take far fewer passes over memory than the gradient that JAX would derive.
squared_norm.defjvps(
    lambda dx, _, x, xx, v, c: -c * dot(x, v) / (1 + c * xx) * _slope(x, xx, v, c, dx),
    None,
    lambda dv, _, x, xx, v, c: _slope(x, xx, v, c, dv),
    lambda dc, _, x, xx, v, c: -((dot(x, v) / (1 + c * xx)) ** 2) * dc,
)


def _shrink_radially(x: Array, xx: Array, v: Array, c: Constant, *, twice: bool) -> Array:
    """Divide the component of `v` along `x` by γ, or with `twice` by γ²."""
    squared = 1 + c * xx
    divisor = squared if twice else jnp.sqrt(squared)
    # Far from the origin, v is nearly parallel to x. So a multiple of x is subtracted first, in
    # halves whose products are exact.
    multiple, _ = halves(c * dot(x, v) / squared)
    high, low = halves(x)
    rest = v - scaled(multiple, high) - scaled(multiple, low)
    # For such points, the whole radial component is removed and then added back divided. The unit
    # vector comes from a division, which makes it exact when x lies along an axis.
    far = squared > 4
    size = jnp.sqrt(jnp.where(far, xx, 1))
    unit = x / broadcast(size, x)
    radial = dot(unit, rest) * jnp.where(far, 1, c / (squared if twice else squared + divisor))
    kept = (multiple * size + jnp.where(far, radial, 0)) / divisor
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
    # `obtuse` cancels at an acute angle. Multiplied by its conjugate, it is a sum of squares.
    conjugate = 1 + jnp.sqrt(1 + c * xx) * jnp.sqrt(1 + c * yy) + c * jnp.where(xy < 0, 0, xy)
    acute = 2 * (1 + c * least) / conjugate * squared_norm(nearer, least, x - y, c)
    return jnp.where(xy < 0, obtuse, acute)


def squared_distance(x: Array, y: Array, c: Constant) -> Array:
    squared = chord(x, y, c)
    return squared * asinhc_sqrt(c * squared / 4) ** 2
