"""The formulas of weighted means that all models have in common."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from hyperjax.manifolds._elementary import nonzero, sinhc_sqrt
from hyperjax.manifolds._numerics import length
from hyperjax.manifolds._shapes import Constant
from hyperjax.primitives import repeat, row_sum, scaled

Map = Callable[[Array], Array]

# For points θ/√c from their mean, each step multiplies the error by 1 - 1/θ at worst.
_MAX_STEPS = 2000


def normalised_weights(x: Array, weights: Array | None) -> Array:
    """A column of weights that sum to 1 over the points of `x`, or to 0 if all are 0."""
    weights = jnp.ones(x.shape[-2], x.dtype) if weights is None else weights
    weights = jnp.where(weights < 0, jnp.nan, weights)
    return scaled(1 / nonzero(row_sum(weights)), weights)[..., None]


def total(x: Array) -> Array:
    return row_sum(x, -2)


def for_each(mean: Array, x: Array) -> Array:
    """`mean`, repeated for each point of `x`."""
    return repeat(mean, x.shape[-2], -2)


def geodesic_weights(t: Array, z: Array) -> tuple[Array, Array]:
    """The weights of two points θ/√c apart, z = θ², whose midpoint is `t` of the way along."""

    def weight(t: Array) -> Array:  # sinh(tθ) / sinh(θ)
        return t * sinhc_sqrt(t * t * z) / sinhc_sqrt(z)

    return weight(1 - t), weight(t)


def minimise_sqdist(
    midpoint: Callable[[Array, Array], Array],
    sqdist: Callable[[Array, Array], Array],
    x: Array,
    weights: Array | None,
    c: Constant,
) -> Array:
    """The Fréchet mean: the Einstein midpoint with weights θ / sinh θ, for distances θ/√c to it.

    Each step of that iteration lowers the objective. Derivatives are those of the fixed point.
    """

    def one(x: Array, weights: Array) -> Array:
        def residual(mean: Array) -> Array:
            return midpoint(x, weights / sinhc_sqrt(c * sqdist(x, mean))) - mean

        def solve_linear(apply: Map, b: Array) -> Array:
            return _iterate(lambda u: apply(u) - b, -b, 0.0)

        size = lax.stop_gradient(jnp.minimum(jnp.max(length(x)), 1 / jnp.sqrt(c)))
        return lax.custom_root(
            residual,
            midpoint(x, weights),
            lambda residual, start: _iterate(residual, start, size),
            lambda apply, b: lax.custom_linear_solve(apply, b, solve_linear, solve_linear),
        )

    return jnp.vectorize(one, signature="(n,d),(n)->(d)")(x, normalised_weights(x, weights)[..., 0])


def _iterate(residual: Map, start: Array, size: Array | float) -> Array:
    """Repeat u ← u + residual(u) until the step is rounding noise, relative to `size` or |u|."""

    def unfinished(state: tuple[Array, Array, Array, Array]) -> Array:
        steps, u, change, before = state
        noise = 16 * jnp.finfo(u.dtype).eps * jnp.maximum(size, length(u)[0])
        return (steps < _MAX_STEPS) & (change > 0) & ((change < before) | (change > noise))

    def advance(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        steps, u, change, _ = state
        step = residual(u)
        return steps + 1, u + step, length(step)[0], change

    far = jnp.array(jnp.finfo(start.dtype).max)
    return lax.while_loop(unfinished, advance, (jnp.array(0), start, far, far * 2))[1]
