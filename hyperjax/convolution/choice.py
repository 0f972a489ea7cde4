"""Which algorithm computes a convolution.

On a CPU, XLA's convolution is near the machine's limit, but its kernel gradient is several times
slower, and so is the input gradient of a strided one. This module chooses, for each layer and each
pass, between XLA's, Winograd's and a product with the image's patches.
"""

import functools
import math

import jax
import jax.export
import jax.numpy as jnp
import numpy as np

from hyperjax.convolution import patches, winograd
from hyperjax.convolution.shapes import Kernel, Maps, Padding, output_sides
from hyperjax.primitives import PLAIN

# For a layer with fewer multiplications, our algorithms take longer to compile than they save.
_LEAST_PRODUCTS = 2**24
_COST_ON_SMALL_MAPS = 16  # XLA's convolution is that much slower on a map smaller than its kernel
_LARGEST_IMAGE = 2**15  # in pixels; a block is one image at least, and must stay in the cache
_VECTOR = 16  # XLA's convolution is up to twice as fast when its outputs fill whole vectors


# Under `jit`, all layers of one shape are traced and differentiated once.
@functools.partial(jax.jit, static_argnums=(2, 3))
def convolve(x: Maps, kernel: Kernel, stride: int, padding: Padding) -> Maps:
    plain = functools.partial(direct, padding=padding, strides=(stride,) * 2)
    # An accelerator would discard the CPU's algorithms, after taking the time to trace them.
    if PLAIN or jax.default_backend() != "cpu":
        return plain(x, kernel)
    # They cut the batch into blocks, so it must be unsharded and of known size.
    if jax.export.is_symbolic_dim(x.shape[0]) or any(jax.typeof(x).sharding.spec):
        return plain(x, kernel)
    products = len(x) * math.prod(output_sides(x, len(kernel), padding, stride)) * kernel.size
    cost = products * (_COST_ON_SMALL_MAPS if _is_small(x, kernel) else 1)
    # Winograd's transforms would lose what little precision a half type has.
    if x.dtype != jnp.float32 or cost < _LEAST_PRODUCTS:
        return plain(x, kernel)

    on_cpu = functools.partial(_on_cpu, stride=stride, padding=padding)
    return jax.lax.platform_dependent(x, kernel, cpu=on_cpu, default=plain)


def _is_small(x: Maps, kernel: Kernel) -> bool:
    return min(x.shape[1:3]) < len(kernel)


def _on_cpu(x: Maps, kernel: Kernel, stride: int, padding: Padding) -> Maps:
    is_narrow = 2 * max(kernel.shape[2:]) <= _VECTOR
    if is_narrow and (len(kernel), stride, padding[1], x.shape[2] % 2) == (3, 1, (1, 1), 0):
        return _on_pairs(x, kernel, padding)
    if stride == 1 and winograd.suits(x, kernel, padding):
        ours = functools.partial(winograd.convolve, padding=padding)
        if math.prod(x.shape[1:3]) <= _LARGEST_IMAGE:
            return ours(x, kernel)
    else:
        ours = functools.partial(patches.convolve, stride=stride, padding=padding)
    if _is_small(x, kernel):
        return ours(x, kernel)
    # XLA's forward pass is faster for these layers, so our algorithm gives only the derivatives.
    mixed = jax.custom_jvp(lambda x, kernel: _in_vectors(x, kernel, padding, stride))
    mixed.defjvp(lambda inputs, tangents: (mixed(*inputs), jax.jvp(ours, inputs, tangents)[1]))
    return mixed(x, kernel)


def _on_pairs(x: Maps, kernel: Kernel, padding: Padding) -> Maps:
    """Take two neighbouring pixels as one with twice the channels, which fill a SIMD vector better.

    That doubles the products, and still halves the time.
    """
    pair, source, target = np.indices((3, 2, 2))
    picks = jax.nn.one_hot(2 * (pair - 1) + source - target + 1, 3, dtype=kernel.dtype)
    paired = jnp.einsum("pstw,hwio->hpsito", picks, kernel, precision="highest")
    paired = paired.reshape(3, 3, 2 * kernel.shape[2], -1)
    y = _on_cpu(x.reshape(*x.shape[:2], x.shape[2] // 2, -1), paired, 1, padding)
    return y.reshape(*y.shape[:2], x.shape[2], -1)


def _in_vectors(x: Maps, kernel: Kernel, padding: Padding, stride: int) -> Maps:
    """XLA's convolution, with the output channels padded to whole SIMD vectors."""
    outputs = kernel.shape[3]
    widened = jnp.pad(kernel, [(0, 0)] * 3 + [(0, -outputs % _VECTOR)])
    return direct(x, widened, padding, (stride,) * 2)[..., :outputs]


def direct(x: Maps, kernel: Kernel, padding: Padding, strides: tuple[int, ...]) -> Maps:
    layouts = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, kernel, strides, padding, None, None, layouts)
