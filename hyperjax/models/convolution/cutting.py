"""How the CPU's convolutions cut up their input: a batch into blocks, and images into windows."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hyperjax.models.layers import Maps

Kernel = Float[Array, "rows columns inputs outputs"]
Padding = tuple[tuple[int, int], ...]  # before and after, for rows and columns; negative crops


def output_sides(x: Maps, size: int, padding: Padding, stride: int = 1) -> list[int]:
    ends = zip(x.shape[1:3], padding, strict=True)
    return [(side + sum(both) - size) // stride + 1 for side, both in ends]


def pad_to(x: Maps, padding: Padding, sides: Sequence[int]) -> Maps:
    """With `padding` before the rows and columns, and as much after them as makes up `sides`."""
    ends = zip(padding, sides, x.shape[1:3], strict=True)
    inner = [(before, side - old - before, 0) for (before, _), side, old in ends]
    return jax.lax.pad(x, x.dtype.type(0), [(0, 0, 0), *inner, (0, 0, 0)])


def map_blocks(function: Callable[[Maps], Maps], x: Maps, images: float) -> Maps:
    """`function` on about so many `images` at a time, so that its work stays in the cache.

    Blank images are added if no such number divides the batch. The gradient keeps nothing but `x`.
    """
    about = min(max(images, 1), len(x))
    choices = range(math.ceil(about / 2), math.floor(about * 2) + 1)
    size = min(choices, key=lambda size: (-len(x) % size, abs(math.log(size / about))))
    blocks = jnp.pad(x, [(0, -len(x) % size)] + [(0, 0)] * 3).reshape(-1, size, *x.shape[1:])
    y = jax.lax.map(jax.checkpoint(function, prevent_cse=False), blocks)
    return y.reshape(-1, *y.shape[2:])[: len(x)]
