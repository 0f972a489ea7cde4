"""Batch normalisation over all devices, in few passes over the activations."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hyperjax.models.layers import Maps, Training


class BatchNorm(nn.Module):
    """Batch normalisation that weights all examples equally, and ignores padding.

    Flax's layer averages the devices' means, which is wrong when some hold more padding.

    `pool` is a max-pooling of the result. This layer pools first, and so normalises fewer values.
    """

    momentum: float = 0.9
    epsilon: float = 1e-5
    pool: Callable[[Maps], Maps] | None = None

    @nn.compact
    def __call__(self, x: Maps, training: Training | None) -> Maps:
        channels = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, channels)
        bias = self.param("bias", nn.initializers.zeros, channels)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
        running_variance = self.variable("batch_stats", "variance", jnp.ones, channels)
        chosen = x
        if self.pool is not None:  # A negative scale makes the smallest input the largest output.
            sign = jnp.where(scale < 0, -1, 1).astype(x.dtype)
            chosen = sign * self.pool(sign * x)
        if training is None:
            mean, variance = running_mean.value, running_variance.value
            # `.fun` bypasses the custom gradient, which would forbid forward-mode derivatives.
            return _affine.fun(chosen, *_coefficients(mean, variance, scale, bias, self.epsilon))
        y, mean, variance = _normalise(
            chosen, x, scale, bias, self.epsilon, training.mask, training.axis_name
        )
        running_mean.value += (1 - self.momentum) * (mean - running_mean.value)
        running_variance.value += (1 - self.momentum) * (variance - running_variance.value)
        return y


# Under `jit`, all layers of one shape are traced and differentiated once.
@functools.partial(jax.jit, static_argnames="axis_name")
def _normalise(
    chosen: Maps,
    x: Maps,
    scale: Array,
    bias: Array,
    epsilon: float,
    mask: Array | None,
    axis_name: str | None,
) -> tuple[Maps, Array, Array]:
    """`chosen`, normalised by the statistics of `x`."""
    values = x.astype(jnp.float32)
    examples: int | Array = len(x)
    if mask is not None:
        values, examples = jnp.where(mask[:, None, None, None], values, 0), mask.sum()
    sums = _channel_sums(values, jnp.square(values))
    if axis_name is not None:
        sums, examples = jax.lax.psum((sums, examples), axis_name)
    mean, mean_square = sums / examples / (x.shape[1] * x.shape[2])
    variance = jnp.maximum(mean_square - jnp.square(mean), 0)
    return _affine(chosen, *_coefficients(mean, variance, scale, bias, epsilon)), mean, variance


def _coefficients(
    mean: Array, variance: Array, scale: Array, bias: Array, epsilon: float
) -> tuple[Array, Array]:
    gain = scale * jax.lax.rsqrt(variance + epsilon)
    return gain, bias - mean * gain


def _channel_sums(*arrays: Maps) -> Float[Array, "arrays channels"]:
    """Sum over each image and then over the batch, so a GPU needs two kernels for all arrays."""
    return jnp.stack([array.sum((1, 2)) for array in arrays]).sum(1)


@jax.custom_vjp
def _affine(x: Maps, gain: Array, shift: Array) -> Maps:
    return (x * gain + shift).astype(x.dtype)


def _affine_backward(saved: tuple[Maps, Array], dy: Maps) -> tuple[Array, ...]:
    (x, gain), dy = saved, dy.astype(jnp.float32)
    return (dy * gain).astype(x.dtype), *_channel_sums(dy * x, dy)


_affine.defvjp(lambda x, gain, shift: (_affine(x, gain, shift), (x, gain)), _affine_backward)
