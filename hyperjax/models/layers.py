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

Images = Float[Array, "batch height width channels"]
Features = Float[Array, "batch d"]

# U(±1/√fan_in), PyTorch's default.
small_uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class Training(NamedTuple):
    """What layers need to know of a training batch. In evaluation they get None instead."""

    keys: Key[Array, " batch"]
    mask: Bool[Array, " batch"] | None = None  # False on padding
    axis_name: str | None = None  # of the devices that share the batch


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
def max_pool(x: Images) -> Images:
    """2 × 2 max-pooling. Its gradient is one pass, and needs one byte an output."""
    return functools.reduce(jnp.maximum, _corners(x))


@max_pool.defjvp
def _max_pool_jvp(primals: tuple[Images], tangents: tuple[Images]) -> tuple[Images, Images]:
    y, winner = max_pool(*primals), jnp.int8(3)
    for index, corner in reversed(list(enumerate(_corners(*primals)[:3]))):
        winner = jnp.where(corner == y, np.int8(index), winner)
    places = np.arange(4, dtype=np.int8).reshape(1, 1, 2, 1, 2, 1)
    return y, jnp.where(winner[:, :, None, :, None] == places, _squares(*tangents), 0).sum((2, 4))


def _squares(x: Images) -> Float[Array, "batch rows 2 columns 2 channels"]:
    batch, height, width, channels = x.shape
    x = x[:, : height // 2 * 2, : width // 2 * 2]
    return x.reshape(batch, height // 2, 2, width // 2, 2, channels)


def _corners(x: Images) -> list[Images]:
    return [_squares(x)[:, :, i, :, j] for i, j in itertools.product(range(2), repeat=2)]


def overlapping_max_pool(x: Images) -> Images:
    """3 × 3 max-pooling of stride 2, whose gradient needs one byte an output and no scatter."""
    height, width = x.shape[1:3]
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-jnp.inf)
    corners = itertools.product(range(3), repeat=2)
    taps = [padded[:, i : i + height : 2, j : j + width : 2] for i, j in corners]
    best, winner = taps[0], jnp.zeros(taps[0].shape, jnp.int8)
    for index, tap in enumerate(taps[1:], 1):
        wins = (tap > best) | jnp.isnan(tap)
        best, winner = jnp.where(wins, tap, best), jnp.where(wins, index, winner)
    return jax.lax.select_n(winner, *taps)
