"""What the hyperplanes and horospheres of the ball and of the hyperboloid have in common."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from hyperjax.manifolds._numerics import (
    Constant,
    asinh,
    cosh_sqrt,
    direction,
    dot,
    length,
    matmul,
    safe_sqrt,
    shorten,
    sinhc_sqrt,
    square,
)
from hyperjax.manifolds._pairwise import refine

# Below this √c|v|, the Busemann function takes a form that is smooth at the origin.
_NEAR = 0.5


class Lifted(NamedTuple):
    """A point of the hyperboloid, then `beyond` further from the origin along the same ray."""

    space: Array
    gamma: Array  # √(1 + c|space|²)
    beyond: Array | float = 0.0


def lift_tangent(v: Array, c: Constant) -> Lifted:
    """The point at distance |v| from the origin, in the direction of `v`."""
    # From here on asinh is a logarithm, so distance along the ray adds to that from a hyperplane.
    v, excess = shorten(v, 30.0, c)
    z = c * square(v)
    # The derivatives of the excess go through a factor of 1, which saves a pass over the logits.
    fixed = lax.stop_gradient(excess)
    one = jnp.exp(excess - fixed)
    beyond = fixed / jnp.sqrt(jnp.where(fixed > 0, c, 1))
    return Lifted(one * sinhc_sqrt(z) * v, one * cosh_sqrt(z), beyond)


def normal_length(a: Array) -> Array:
    """|a|, or 1 for a zero normal, which then has logit 0 and a gradient to learn from."""
    squared = square(a)
    return jnp.sqrt(jnp.where(squared == 0, 1, squared))


def against_rows(v: Array, rows: Array) -> Array:
    """⟨v, row⟩ for each row. On a CPU, the gradient of this is faster than `jnp.inner`'s."""
    return matmul(v[..., None, :], rows)[..., 0, :]


def hyperplane_distances(x: Lifted, normals: Array, offsets: Array, c: Constant) -> Array:
    """Signed distances to the hyperplanes ⟨space, normal⟩ = γ offset, |normal|² = 1 + c offset²."""
    w = against_rows(x.space, normals) + against_rows(x.gamma, -offsets)
    return asinh(w, c) + jnp.sign(w) * x.beyond


def _busemann(v: Array, along: Array, versine: Array, c: Constant) -> Array:
    """log(cosh t - sinh t cos φ) / √c for t = √c|v|, given |v| cos φ and 1 - cos φ."""
    root = safe_sqrt(jnp.asarray(c))
    divisor = jnp.where(root == 0, 1, root)
    size = length(v)
    near = root * size < _NEAR

    squared = square(jnp.where(near, v, 0))
    w = root * squared / 2 * sinhc_sqrt(c * squared / 4) ** 2
    w -= sinhc_sqrt(c * squared) * jnp.where(near, along, 0)
    inner = jnp.where(root == 0, w, jnp.log1p(root * w) / divisor)

    t = jnp.where(near, 1, root * size)
    aligned = versine <= 0
    across = t + jnp.log(-jnp.expm1(-2 * t) / 2 * jnp.where(aligned, 1, versine))
    outer = jnp.where(aligned, -t, jnp.logaddexp(-t, across)) / divisor
    return jnp.where(near, inner, outer)


def busemann_towards(v: Array, ideal: Array, c: Constant) -> Array:
    """The Busemann function of one direction, at the point that `lift_tangent` gives."""
    ideal = direction(ideal)
    return _busemann(v, dot(v, ideal), _versine(direction(v), ideal), c)[..., 0]


def busemann_each(v: Array, ideals: Array, c: Constant) -> Array:
    """The same for each row of `ideals`, by one matrix product."""
    shape = (*v.shape[:-1], len(ideals))
    v, ideals = v.reshape(-1, v.shape[-1]), direction(ideals)
    along, size = against_rows(v, ideals), length(v)
    t = jnp.sqrt(c) * size
    versine = 1 - along / jnp.where(t < _NEAR, 1, size)
    # Only far from the origin does a small angle need all of its digits.
    terms = jnp.where(t > 2.5, 1, -jnp.inf)
    unit = direction(v)  # Rounded here, as the ideals are, so that equal directions stay equal.
    versine = refine(versine, terms, _versine, lambda: (unit, ideals))
    return _busemann(v, along, versine, c).reshape(shape)


def _versine(u: Array, v: Array) -> Array:
    """1 - cos φ for unit vectors."""
    return square(u - v) / 2
