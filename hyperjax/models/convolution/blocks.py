"""A product of images and weights, taken a few images at a time so that it stays in the cache.

`lax.map` would do, but XLA then fills the outputs of all layers with zeros at the start of a step.
That costs a copy for each, and holds their memory throughout. So the loop is written out, and so is
the loop of its gradients. They are joined by a primitive, since `custom_vjp` would forbid
forward-mode derivatives.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import ad, batching
from jaxtyping import Array

from hyperjax.models.layers import Maps
from hyperjax.primitives import primitive

Product = Callable[[Maps, Array], Maps]  # linear in each argument, and image by image


def map_blocks(multiply: Product, x: Maps, weights: Array, images: float) -> Maps:
    """In blocks of about so many `images`, with blank ones if no such number divides the batch."""
    # XLA drops this. In `shard_map` it makes `x` vary wherever the weights do, as the loops need.
    x = jnp.where(True, x, jax.lax.stop_gradient(weights[(0,) * weights.ndim]))
    about = min(max(images, 1), len(x))
    choices = range(math.ceil(about / 2), math.floor(about * 2) + 1)
    size = min(choices, key=lambda size: (-len(x) % size, abs(math.log(size / about))))
    blocks = jnp.pad(x, [(0, -len(x) % size)] + [(0, 0)] * 3).reshape(-1, size, *x.shape[1:])
    return jax.lax.collapse(_product(multiply, blocks, weights), 0, 2)[: len(x)]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _product(multiply: Product, x: Array, weights: Array) -> Array:
    return _loop(lambda total, x: (total, multiply(x, weights)), None, x)[1]


@_product.defjvp
def _product_jvp(multiply: Product, inputs: tuple, tangents: tuple) -> tuple[Array, Array]:
    return _product(multiply, *inputs), _TANGENT.bind(*inputs, *tangents, multiply=multiply)


def _tangent(x: Array, weights: Array, dx: Array, dweights: Array, *, multiply: Product) -> Array:
    return _product(multiply, dx, weights) + _product(multiply, x, dweights)


def _gradients(dy: Array, x: Array, weights: Array, *tangents: Any, multiply: Product) -> list:
    """The transpose of `_tangent`: one loop for both, which keeps nothing of the forward pass."""

    def add(total: Array, x: Maps, dy: Maps) -> tuple[Array, Maps]:
        dx, dweights = jax.vjp(multiply, x, weights)[1](dy)
        return total + dweights, dx

    dweights, dx = _loop(add, jnp.zeros_like(weights), x, ad.instantiate_zeros(dy))
    wanted = zip(tangents, (dx, dweights), strict=True)
    return [None, None, *(found if ad.is_undefined_primal(t) else None for t, found in wanted)]


def _loop(step: Callable[..., tuple[Any, Maps]], total: Any, *arrays: Array) -> tuple[Any, Array]:
    """`lax.scan` over the rows of `arrays`."""
    once = jax.jit(step)  # so that it is traced once
    shape = jax.eval_shape(once, total, *(array[0] for array in arrays))[1].shape
    # Any number would do. With this one, XLA cannot make the output before the input exists.
    start = jnp.full((len(arrays[0]), *shape), arrays[-1][(0,) * arrays[-1].ndim])

    def advance(index: Array, state: tuple[Any, Array]) -> tuple[Any, Array]:
        total, block = once(state[0], *(_row(array, index) for array in arrays))
        return total, jax.lax.dynamic_update_index_in_dim(state[1], block, index, 0)

    return jax.lax.fori_loop(0, len(start), advance, (total, start))


def _row(array: Array, index: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False)


def _tangent_jvp(inputs: tuple, tangents: tuple, multiply: Product) -> tuple[Array, Array]:
    given = tuple(map(ad.instantiate_zeros, tangents))
    return jax.jvp(functools.partial(_tangent, multiply=multiply), tuple(inputs), given)


def _mapped_tangent(arrays: tuple, axes: tuple, multiply: Product) -> tuple[Array, int]:
    """The mapped axis goes inside the blocks."""
    where = None if axes[1] is None and axes[3] is None else 0  # in the weights
    inside = jax.vmap(lambda *each: each, tuple(axes), (1, where, 1, where))(*arrays)
    return _TANGENT.bind(*inside, multiply=jax.vmap(multiply, (0, where))), 1


_TANGENT = primitive(_tangent)
ad.primitive_transposes[_TANGENT] = _gradients
ad.primitive_jvps[_TANGENT] = _tangent_jvp
batching.primitive_batchers[_TANGENT] = _mapped_tangent
