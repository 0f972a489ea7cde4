"""Backbone layers whose results do not depend on how a batch is sharded over devices."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Key

from hyperjax.convolution import convolve
from hyperjax.convolution.shapes import Maps, Padding

Features = Float[Array, "batch d"]

# U(±1/√fan_in), PyTorch's default.
small_uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class Training(NamedTuple):
    """What layers need to know of a training batch. In evaluation they get None instead."""

    keys: Key[Array, " batch"]
    mask: Bool[Array, " batch"] | None = None  # False on padding
    axis_name: str | None = None  # the axis of devices over which the batch is sharded


class Convolution(nn.Module):
    """`nn.Conv` with a square kernel, by default with no bias and PyTorch's symmetric padding."""

    channels: int
    size: int
    stride: int = 1
    dtype: DTypeLike = jnp.float32
    padding: Padding | None = None
    use_bias: bool = False
    kernel_init: Callable[..., Array] = nn.initializers.variance_scaling(2.0, "fan_out", "normal")

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        shape = self.size, self.size, x.shape[-1], self.channels
        kernel = self.param("kernel", self.kernel_init, shape, jnp.float32)
        padding = self.padding or ((self.size // 2,) * 2,) * 2
        x, kernel = x.astype(self.dtype), kernel.astype(self.dtype)
        y = convolve(x, kernel, self.stride, padding)
        if self.use_bias:
            bias = self.param("bias", nn.initializers.zeros, shape[-1:], jnp.float32)
            y += bias.astype(self.dtype)
        return y


class Flatten(nn.Module):
    """No backbone at all: the inputs are the features."""

    def __call__(self, x: Maps) -> Features:
        return x.reshape(x.shape[0], -1)


def linear(num_classes: int) -> nn.Dense:
    """The Euclidean head."""
    return nn.Dense(num_classes, kernel_init=small_uniform, precision="highest")


@jax.custom_jvp
def silu(x: Array) -> Array:
    """`nn.silu`, with less memory in training."""
    return nn.silu(x)


@silu.defjvp
def _silu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The sigmoid is written with tanh. If it matched the forward pass's, XLA would store that one
    # instead of recomputing it.
    x = primals[0].astype(jnp.promote_types(primals[0].dtype, jnp.float32))
    sigmoid = (1 + jnp.tanh(x / 2)) / 2
    slope = sigmoid * (1 + x * (1 - sigmoid))
    return silu(*primals), tangents[0] * slope.astype(tangents[0].dtype)


def relu_and_dropout(x: Array, rate: float, training: Training | None, layer: int) -> Array:
    """ReLU and dropout under one mask. Each example's dropout is drawn from its own key."""
    if training is None or rate == 0:
        return nn.relu(x)
    kept = _random_bits(training.keys, layer, x.shape[1:]) >= np.uint32(rate * 2**32)
    return jnp.where(kept & ~(x <= 0), x / (1 - rate), 0)


@functools.partial(jax.jit, static_argnums=2)
def _random_bits(keys: Key[Array, " batch"], layer: int, shape: tuple[int, ...]) -> Array:
    """A hash of each key, the layer and each position: MurmurHash3's finaliser, on a counter.

    JAX's generator takes ten times the arithmetic, which is a third of a step on a CPU.
    """
    first, second = jax.random.key_data(keys).T[:2, :, None]
    positions = jnp.arange(math.prod(shape), dtype=jnp.uint32)[None] + jnp.uint32(layer) * 2**24
    bits = (positions * np.uint32(0x9E3779B9) + first) ^ second
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):
        # Plain mode must trace to no shift. XLA compiles this division to one.
        bits = (bits ^ (bits // np.uint32(2**shift))) * np.uint32(factor)
    return bits.reshape(-1, *shape)
