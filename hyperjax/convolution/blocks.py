"""A product of images and weights, taken a few images at a time so that it stays in the cache.

`lax.map` would do, but XLA then fills the outputs of all layers with zeros at the start of a step.
That costs a copy for each, and holds their memory throughout. So the loop is written out, and so is
the loop of its gradients, which `primitives.blockwise_tangent` attaches to it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from hyperjax.convolution.shapes import Maps
from hyperjax.primitives import blockwise_tangent

Product = Callable[[Maps, Array], Maps]  # linear in each argument, and image by image


def map_blocks(multiply: Product, x: Maps, weights: Array, images: float) -> Maps:
    """`multiply` in blocks of about `images` images. The last block may be padded with zeros."""
    # XLA removes this `where`. Under `shard_map` it marks `x` as varying over the same mesh axes as
    # the weights, which the loops' carries require.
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
    y = _product(multiply, *inputs)
    return y, blockwise_tangent(inputs, tangents, multiply, _product, _gradients)


def _gradients(multiply: Product, x: Array, weights: Array, dy: Array) -> tuple[Array, Array]:
    """Both gradients of `_product` from one loop, which needs only the inputs and `dy`."""

    def add(total: Array, x: Maps, dy: Maps) -> tuple[Array, Maps]:
        dx, dweights = jax.vjp(multiply, x, weights)[1](dy)
        return total + dweights, dx

    dweights, dx = _loop(add, jnp.zeros_like(weights), x, dy)
    return dx, dweights


def _loop(step: Callable[..., tuple[Any, Maps]], total: Any, *arrays: Array) -> tuple[Any, Array]:
    """`lax.scan` over the rows of `arrays`."""
    once = jax.jit(step)  # `eval_shape` and the loop then use one trace.
    shape = jax.eval_shape(once, total, *(array[0] for array in arrays))[1].shape
    # The fill value is overwritten. It comes from the input so that XLA cannot allocate the output
    # before the input exists.
    start = jnp.full((len(arrays[0]), *shape), arrays[-1][(0,) * arrays[-1].ndim])

    def advance(index: Array, state: tuple[Any, Array]) -> tuple[Any, Array]:
        total, block = once(state[0], *(_row(array, index) for array in arrays))
        return total, jax.lax.dynamic_update_index_in_dim(state[1], block, index, 0)

    return jax.lax.fori_loop(0, len(start), advance, (total, start))


def _row(array: Array, index: Array) -> Array:
    return jax.lax.dynamic_index_in_dim(array, index, keepdims=False)
