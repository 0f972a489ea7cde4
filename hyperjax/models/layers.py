"""Backbone parts whose results do not depend on how a batch is spread over devices."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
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


class BatchNorm(nn.Module):
    """Batch normalisation over all devices.

    Flax's averages the devices' means, which is wrong when some hold more padding than others.
    """

    momentum: float = 0.9
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Images, training: Training | None) -> Images:
        channels = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, channels)
        bias = self.param("bias", nn.initializers.zeros, channels)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
        running_variance = self.variable("batch_stats", "variance", jnp.ones, channels)
        mean, variance = running_mean.value, running_variance.value
        if training is not None:
            mean, variance = _moments(x.astype(jnp.float32), training)
            running_mean.value += (1 - self.momentum) * (mean - running_mean.value)
            running_variance.value += (1 - self.momentum) * (variance - running_variance.value)
        # As one affine map, the backward pass needs only two sums over the batch.
        gain = scale * jax.lax.rsqrt(variance + self.epsilon)
        return (x * gain + (bias - mean * gain)).astype(x.dtype)


def _moments(x: Images, training: Training) -> tuple[Array, Array]:
    examples: int | Array = len(x)
    if training.mask is not None:
        x, examples = jnp.where(training.mask[:, None, None, None], x, 0), training.mask.sum()
    sums = jnp.stack([x.sum((0, 1, 2)), jnp.square(x).sum((0, 1, 2))])
    if training.axis_name is not None:
        sums, examples = jax.lax.psum((sums, examples), training.axis_name)
    mean, mean_square = sums / examples / (x.shape[1] * x.shape[2])
    return mean, jnp.maximum(mean_square - jnp.square(mean), 0)


def dropout(x: Array, rate: float, training: Training | None, layer: int) -> Array:
    """Dropout with each example's mask drawn from its own key."""
    if training is None or rate == 0:
        return x

    def draw(key: Array) -> Array:
        return jax.random.bernoulli(jax.random.fold_in(key, layer), 1 - rate, x.shape[1:])

    return jnp.where(jax.vmap(draw)(training.keys), x / (1 - rate), 0)


def convolution(channels: int, size: int, stride: int, dtype: DTypeLike, name: str) -> nn.Conv:
    """A convolution beside a `BatchNorm`: no bias, and PyTorch's symmetric padding."""
    return nn.Conv(
        channels,
        (size, size),
        stride,
        padding=size // 2,
        use_bias=False,
        dtype=dtype,
        kernel_init=nn.initializers.variance_scaling(2.0, "fan_out", "normal"),
        name=name,
    )


def max_pool(x: Images) -> Images:
    """2 × 2 max-pooling. On a CPU its gradient costs a fraction of `nn.max_pool`'s."""
    batch, height, width, channels = x.shape
    x = x[:, : height // 2 * 2, : width // 2 * 2]
    x = x.reshape(batch, height // 2, 2, width // 2, 2, channels)
    for axis in (2, 3):
        first, second = jnp.unstack(x, axis=axis)
        x = jnp.where(second > first, second, first)
    return x
