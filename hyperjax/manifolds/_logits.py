"""What the hyperplanes and horospheres of the ball and of the hyperboloid have in common."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from hyperjax.manifolds._elementary import (
    asinh,
    cosh_sqrt,
    nonzero,
    safe_sqrt,
    sinhc_sqrt,
)
from hyperjax.manifolds._numerics import direction, length, matmul, rescale_overflow
from hyperjax.manifolds._pairwise import refine
from hyperjax.manifolds._shapes import Constant
from hyperjax.primitives import dot, exp, log, scaled, square

# Below this √c|v|, the Busemann function takes a form that is smooth at the origin.
_NEAR = 0.5
# Beyond this √c times the distance from the origin, asinh equals a logarithm. Going further along a
# ray then adds the same length to the distance from any hyperplane.
_FAR = 30.0


class Lifted(NamedTuple):
    """The point that lies `beyond` further from the origin than `space`, along the same ray."""

    space: Array
    gamma: Array  # √(1 + c|space|²)
    beyond: Array | float = 0.0


def lift_tangent(v: Array, stretch: float, c: Constant) -> Lifted:
    """The point at distance `stretch` times |v| from the origin, in the direction of `v`."""
    v, z, scale = rescale_overflow(v, c * stretch**2)
    long = z > _FAR**2
    t = jnp.sqrt(jnp.where(long, z, _FAR**2))
    z, excess = jnp.where(long, _FAR**2, z), jnp.where(long, t / scale - _FAR, 0)
    # `one` has the value 1 and carries the derivatives of the excess. `beyond` then needs no
    # gradient, which saves a pass over the logits.
    fixed = lax.stop_gradient(excess)
    one = exp(excess - fixed)
    beyond = fixed / jnp.sqrt(jnp.where(fixed > 0, c, 1))
    factor = one * sinhc_sqrt(z) * stretch * jnp.where(long, _FAR / t, 1)
    return Lifted(scaled(factor, v), one * cosh_sqrt(z), beyond)


def normal_length(a: Array) -> Array:
    """|a|, or 1 for a zero normal, which then has logit 0 and a gradient to learn from."""
    return jnp.sqrt(nonzero(square(a)))


def against_rows(v: Array, rows: Array) -> Array:
    """⟨v, row⟩ for each row. On a CPU, the gradient of this is faster than `jnp.inner`'s."""
    return matmul(v[..., None, :], rows)[..., 0, :]


def hyperplane_distances(x: Lifted, normals: Array, offsets: Array, c: Constant) -> Array:
    """Signed distances to the hyperplanes ⟨space, normal⟩ = γ offset, |normal|² = 1 + c offset²."""
    w = against_rows(x.space, normals) + against_rows(x.gamma, -offsets)
    return asinh(w, c) + jnp.sign(w) * x.beyond


def _busemann(v: Array, stretch: float, along: Array, versine: Array, c: Constant) -> Array:
    """log(cosh t - sinh t cos φ) / √c for t = √c|v| stretch, given |v| cos φ and 1 - cos φ."""
    root = safe_sqrt(jnp.asarray(c))
    t = root * stretch * length(v)
    near = t < _NEAR

    squared = stretch**2 * jnp.where(near, square(v), 0)
    w = root * squared / 2 * sinhc_sqrt(c * squared / 4) ** 2
    w -= sinhc_sqrt(c * squared) * stretch * jnp.where(near, along, 0)
    inner = _log1p(w, 1 + root * w, c)

    t = jnp.where(near, 1, t)
    aligned, decay = versine <= 0, exp(-2 * t)
    outer = t + log(decay + (1 - decay) / 2 * jnp.where(aligned, 1, versine))
    return jnp.where(near, inner, jnp.where(aligned, -t, outer) / nonzero(root))


def busemann_towards(
    x: Array, stretch: Array | float, gamma: Array, ideal: Array, c: Constant
) -> Array:
    """log(γ - √c⟨space, u⟩) / √c for one direction u, where space = `stretch` times `x`."""
    root, squared = safe_sqrt(jnp.asarray(c)), square(x)
    near = gamma < math.cosh(_NEAR)
    size = jnp.sqrt(jnp.where(near, 1, squared))
    total = _misalignment(x, ideal, near)
    w, sinh = stretch * (root * stretch * squared / (1 + gamma) + total), root * stretch * size
    power = jnp.where(near, 1 + root * w, 1 / (gamma + sinh) + sinh * total / 2)
    return _log1p(jnp.where(near, w, (power - 1) / nonzero(root)), power, c)[..., 0]


def _offsets(x: Array, ideal: Array, near: Array) -> tuple[Array, Array, Array]:
    """k = 1 / |x|, or 0 where `near`; the unit vector u along `ideal`; and k x - u."""
    k, unit = jnp.where(near, 0, 1 / jnp.sqrt(jnp.where(near, 1, square(x)))), direction(ideal)
    return k, unit, scaled(k, x) - unit


@jax.custom_jvp
def _misalignment(x: Array, ideal: Array, near: Array) -> Array:
    """In one sum, -⟨x, u⟩ where `near` the origin, and 2 (1 - cos φ) elsewhere."""
    offset = _offsets(x, ideal, near)[2]
    return dot(offset, jnp.where(near, x, offset))


def _along_x(dx: Array, total: Array, x: Array, ideal: Array, near: Array) -> Array:
    k, _, offset = _offsets(x, ideal, near)
    return dot(dx, scaled(jnp.where(near, 1, 2 * k), offset) - scaled(total * k * k, x))


def _along_ideal(dideal: Array, total: Array, x: Array, ideal: Array, near: Array) -> Array:
    _, unit, offset = _offsets(x, ideal, near)
    slope = jnp.where(near, x, 2 * offset) + scaled(total, unit)
    return -dot(dideal, slope) / nonzero(length(ideal))


# The gradient that JAX would derive takes three more sums along the rows.
_misalignment.defjvps(_along_x, _along_ideal, None)


def _log1p(w: Array, power: Array, c: Constant) -> Array:
    """log(power) / √c, where power = 1 + √c w."""
    return 2 * asinh(w / (2 * jnp.sqrt(power)), c)


def busemann_each(v: Array, stretch: float, ideals: Array, c: Constant) -> Array:
    """The Busemann function of each row of `ideals`, by one matrix product."""
    shape = (*v.shape[:-1], len(ideals))
    v, ideals = v.reshape(-1, v.shape[-1]), direction(ideals)
    along, size = against_rows(v, ideals), length(v)
    t = jnp.sqrt(c) * stretch * size
    versine = 1 - along / jnp.where(t < _NEAR, 1, size)
    # Only far from the origin does a small angle need all of its digits.
    terms = jnp.where(t > 2.5, 1, -jnp.inf)
    # Normalising outside `refine` rounds v like the ideals, so equal directions stay equal.
    unit = direction(v)
    versine = refine(versine, terms, _versine, lambda: (unit, ideals))
    return _busemann(v, stretch, along, versine, c).reshape(shape)


def _versine(u: Array, v: Array) -> Array:
    """1 - cos φ for unit vectors."""
    return square(u - v) / 2
