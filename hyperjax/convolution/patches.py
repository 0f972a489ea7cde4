"""A convolution as one matrix product: of the kernel, and the patch under each output pixel."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

from hyperjax.convolution.blocks import map_blocks
from hyperjax.convolution.shapes import Kernel, Maps, Padding, output_sides, pad_to

_NUMBERS_PER_BLOCK = 2**19  # in the patches of one block
_LEAST_PIXELS, _MOST_PIXELS = 512, 8192  # in a block
_FEW_CHANNELS = 4  # Fewer channels do not fill a SIMD vector, so their axis is moved to the front.


def convolve(x: Maps, kernel: Kernel, stride: int, padding: Padding) -> Maps:
    size, _, inputs, outputs = kernel.shape
    sides, reach = output_sides(x, size, padding, stride), (size - 1) // stride
    matrix = kernel.reshape(-1, outputs)

    def multiply(x: Maps, matrix: Array) -> Maps:
        x = pad_to(x, padding, [(side + reach) * stride for side in sides])
        if inputs < _FEW_CHANNELS:
            planes = _patches(jnp.moveaxis(x, 3, 0), size, stride, row_axis=2, channel_axis=0)
            y = planes.reshape(len(matrix), -1).T @ matrix
        else:
            y = _patches(x, size, stride, row_axis=1, channel_axis=3)
            y = y.reshape(-1, len(matrix)) @ matrix
        return y.reshape(len(x), *sides, outputs)

    if size == 1:  # A 1 × 1 kernel repeats no pixels, so blocks would gain nothing.
        return multiply(x, matrix)
    pixels = min(max(_NUMBERS_PER_BLOCK / len(matrix), _LEAST_PIXELS), _MOST_PIXELS)
    return map_blocks(multiply, x, matrix, pixels / math.prod(sides))


def _patches(x: Array, size: int, stride: int, row_axis: int, channel_axis: int) -> Array:
    """The pixels under each position of the kernel, concatenated along the channel axis."""
    for axis in row_axis + 1, row_axis:
        count = x.shape[axis] // stride - (size - 1) // stride
        # Strided slices would have a far slower gradient.
        cells = x.reshape(*x.shape[:axis], -1, stride, *x.shape[axis + 1 :])
        phases = jnp.unstack(cells, axis=axis + 1)
        starts = (divmod(tap, stride) for tap in range(size))
        taps = [jax.lax.slice_in_dim(phases[p], i, i + count, axis=axis) for i, p in starts]
        x = jnp.concatenate(taps, channel_axis)
    return x
