"""Backbone parts whose results do not depend on how a batch is spread over devices."""

import functools
import itertools
import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Key
from numpy.typing import ArrayLike

Maps = Float[Array, "batch height width channels"]
Features = Float[Array, "batch d"]

# U(±1/√fan_in), PyTorch's default.
small_uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class Training(NamedTuple):
    """What layers need to know of a training batch. In evaluation they get None instead."""

    keys: Key[Array, " batch"]
    mask: Bool[Array, " batch"] | None = None  # False on padding
    axis_name: str | None = None  # of the devices that share the batch


class Flatten(nn.Module):
    """No backbone at all: the inputs are the features."""

    def __call__(self, x: Maps) -> Features:
        return x.reshape(x.shape[0], -1)


def linear(num_classes: int) -> nn.Dense:
    """The Euclidean head."""
    return nn.Dense(num_classes, kernel_init=small_uniform, precision="highest")


def relu_and_dropout(x: Array, rate: float, training: Training | None, layer: int) -> Array:
    """Both under one mask, with each example's dropout drawn from its own key."""
    if training is None or rate == 0:
        return nn.relu(x)
    kept = _random_bits(training.keys, layer, x.shape[1:]) >= np.uint32(rate * 2**32)
    return jnp.where(kept & ~(x <= 0), x / (1 - rate), 0)


@functools.partial(jax.jit, static_argnums=2)
def _random_bits(keys: Key[Array, " batch"], layer: int, shape: tuple[int, ...]) -> Array:
    """A hash of each key, the layer and each position: MurmurHash3's finaliser, on a counter.

    JAX's generator takes ten times the arithmetic, which was a third of a step on a CPU.
    """
    first, second = jax.random.key_data(keys).T[:2, :, None]
    positions = jnp.arange(math.prod(shape), dtype=jnp.uint32)[None] + (jnp.uint32(layer) << 24)
    bits = (positions * np.uint32(0x9E3779B9) + first) ^ second
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return bits.reshape(-1, *shape)


@jax.custom_jvp
def max_pool(x: Maps) -> Maps:
    """2 × 2 max-pooling. Its gradient is one pass, and needs one byte an output."""
    return functools.reduce(jnp.maximum, _corners(x))


@max_pool.defjvp
def _max_pool_jvp(primals: tuple[Maps], tangents: tuple[Maps]) -> tuple[Maps, Maps]:
    y = max_pool(*primals)
    return y, _pick(_squares(*tangents), _winner(_corners(*primals), y), [[0, 1], [2, 3]])


@jax.custom_jvp
def overlapping_max_pool(x: Maps) -> Maps:
    """3 × 3 max-pooling of stride 2, whose gradient needs one byte an output and no scatter."""
    return functools.reduce(jnp.maximum, _taps(x))


@overlapping_max_pool.defjvp
def _overlapping_jvp(primals: tuple[Maps], tangents: tuple[Maps]) -> tuple[Maps, Maps]:
    """A window has one 2 × 2 square of pixels, and the edges of those above it and to its left."""
    (x,), (dx,), y = primals, tangents, overlapping_max_pool(*primals)
    squares = _squares(jnp.pad(dx, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0))))
    winner, dy = _winner(_taps(x), y), []
    taps = np.pad(np.arange(9).reshape(3, 3), (1, 0), constant_values=9)
    for up, left in itertools.product(range(2), repeat=2):
        places = taps[2 - 2 * up : 4 - 2 * up, 2 - 2 * left : 4 - 2 * left]
        dy.append(_shift(_pick(squares, _shift(winner, -up, -left), places), up, left))
    return y, functools.reduce(jnp.add, dy)


def _squares(x: Maps) -> Float[Array, "batch rows 2 columns 2 channels"]:
    batch, height, width, channels = x.shape
    x = x[:, : height // 2 * 2, : width // 2 * 2]
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels)


def _corners(x: Maps) -> list[Maps]:
    return [_squares(x)[:, :, i, :, j] for i, j in itertools.product(range(2), repeat=2)]


def _taps(x: Maps) -> list[Maps]:
    height, width = x.shape[1:3]
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-jnp.inf)
    starts = itertools.product(range(3), repeat=2)
    return [padded[:, i : i + height : 2, j : j + width : 2] for i, j in starts]


def _winner(candidates: list[Maps], best: Maps) -> Array:
    """The index of the first candidate that is the best."""
    winner = jnp.int8(len(candidates) - 1)
    for index in reversed(range(len(candidates) - 1)):
        winner = jnp.where(candidates[index] == best, np.int8(index), winner)
    return winner


def _pick(squares: Array, winner: Array, places: ArrayLike) -> Maps:
    """From each square, the pixel whose number in `places` is the winner's, or else 0."""
    numbers = np.asarray(places, np.int8).reshape(1, 1, 2, 1, 2, 1)
    return jnp.where(winner[:, :, None, :, None] == numbers, squares, 0).sum((2, 4))


def _shift(x: Array, down: int, right: int) -> Array:
    edges = (0, 0, 0), (down, -down, 0), (right, -right, 0), (0, 0, 0)
    return jax.lax.pad(x, x.dtype.type(0), edges)
