"""The convolution of every backbone: XLA's own on an accelerator, and a faster one on a CPU.

On a CPU, XLA's convolution is near the machine's limit, but its kernel gradient is several times
slower, and so is the input gradient of a strided one. Here a stride is folded into the channels.
A wide layer then takes Winograd's algorithm (Lavin and Gray 2016), which needs as little as a
quarter of the multiplications, and a narrow one gets its kernel gradient from a matrix product.
Both work through the batch in blocks that stay in the cache.
"""

import functools
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from hyperjax.models.layers import Maps, Training

Kernel = Float[Array, "rows columns inputs outputs"]
Padding = tuple[tuple[int, int], ...]  # before and after, for rows and columns; negative crops

_LEAST_PRODUCTS = 2**24  # a smaller layer takes longer to compile than it would save
# Channels on both sides, from which Winograd's transforms pay for themselves.
_WIDE, _WIDE_FORWARD = 12, 64
_LEAST_TILES = 64  # in a batch, to pay for the transform of the kernel
_TILES_PER_BLOCK = 256
_PIXELS_PER_BLOCK = 8192
_LARGEST_IMAGE = 2**15  # in pixels; a block is one image at least, and must stay in the cache

# Where the polynomials are evaluated, besides infinity. More points would round badly.
_POINTS = (0, 1, -1, 2, -1 / 2)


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
    def __call__(self, x: Maps, training: Training | None) -> Maps:
        shape = self.size, self.size, x.shape[-1], self.channels
        kernel = self.param("kernel", self.kernel_init, shape, jnp.float32)
        padding = self.padding or ((self.size // 2,) * 2,) * 2
        x, kernel = x.astype(self.dtype), kernel.astype(self.dtype)
        y = convolve(x, kernel, self.stride, padding, training is not None)
        if self.use_bias:
            bias = self.param("bias", nn.initializers.zeros, shape[-1:], jnp.float32)
            y += bias.astype(self.dtype)
        return y


# Under `jit`, all layers of one shape are traced and differentiated once.
@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def convolve(x: Maps, kernel: Kernel, stride: int, padding: Padding, training: bool) -> Maps:
    """In `training` the gradients are faster, but there are no forward-mode derivatives."""
    direct = functools.partial(_direct, padding=padding, stride=stride)
    if jax.export.is_symbolic_dim(x.shape[0]):  # blocks need a batch of known size
        return direct(x, kernel)
    products = math.prod(jax.eval_shape(direct, x, kernel).shape[:3]) * kernel.size
    # Winograd's transforms would lose what little precision a half type has.
    if x.dtype != jnp.float32 or products < _LEAST_PRODUCTS:
        return direct(x, kernel)

    on_cpu = functools.partial(_on_cpu, stride=stride, padding=padding, training=training)
    return jax.lax.platform_dependent(x, kernel, cpu=on_cpu, default=direct)


def _on_cpu(x: Maps, kernel: Kernel, stride: int, padding: Padding, training: bool) -> Maps:
    def folded(x: Maps, kernel: Kernel) -> Maps:
        x, kernel, rest = _fold_stride(x, kernel, stride, padding)
        # JAX's own gradient transforms the windows of x, which beats ours if x is the narrower.
        widens = _suits_winograd(x, kernel, rest) and kernel.shape[3] >= 2 * kernel.shape[2]
        return (_unstrided if training and not widens else _unstrided.fun)(x, kernel, rest)

    fits_cache = training or math.prod(x.shape[1:3]) <= _LARGEST_IMAGE
    if stride == 1 and min(kernel.shape[2:]) >= _WIDE_FORWARD and fits_cache:
        return folded(x, kernel)
    # Otherwise XLA has the faster forward pass, and if the size is kept, input gradient too.
    if stride == 1 and not training and _output_sides(x, len(kernel), padding) == [*x.shape[1:3]]:
        return _direct(x, kernel, padding)
    direct = jax.custom_jvp(lambda x, kernel: _direct(x, kernel, padding, stride))
    direct.defjvp(lambda inputs, tangents: (direct(*inputs), jax.jvp(folded, inputs, tangents)[1]))
    return direct(x, kernel)


def _direct(x: Maps, kernel: Kernel, padding: Padding, stride: int = 1) -> Maps:
    layouts = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, padding, None, None, layouts)


def _fold_stride(
    x: Maps, kernel: Kernel, stride: int, padding: Padding
) -> tuple[Maps, Kernel, Padding]:
    """The same convolution at stride 1: each stride × stride square of pixels becomes one."""
    if stride == 1:
        return x, kernel, padding
    taps, phases = -(-len(kernel) // stride), min(stride, len(kernel))

    def fold(x: Maps, before: list[int], sides: list[int]) -> Maps:
        x = _pad_to(x, before, [side * stride for side in sides])
        x = x.reshape(len(x), sides[0], stride, sides[1], stride, -1)[:, :, :phases, :, :phases]
        return x.swapaxes(2, 3).reshape(len(x), *sides, -1)

    sides = [(side - 1) // stride + taps for side in _output_sides(x, len(kernel), padding)]
    filters = fold(jnp.moveaxis(kernel, -1, 0), [0, 0], [taps, taps])
    x = fold(x, [before for before, _ in padding], sides)
    return x, jnp.moveaxis(filters, 0, -1), ((0, 0), (0, 0))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _unstrided(x: Maps, kernel: Kernel, padding: Padding) -> Maps:
    if not _suits_winograd(x, kernel, padding):
        return _direct(x, kernel, padding)
    winograd = _Winograd(x, len(kernel), padding)
    spectrum, apply = winograd.transform(kernel), jax.checkpoint(winograd.apply, prevent_cse=False)
    blocks = _blocks(x, winograd.images_per_block)
    _, y = jax.lax.scan(lambda _, x: (None, apply(spectrum, x)), None, blocks)
    return _unblock(y, len(x))


def _gradients(padding: Padding, saved: tuple[Maps, Kernel], dy: Maps) -> tuple[Maps, Kernel]:
    x, kernel = saved
    size = len(kernel)
    reverse = tuple((size - 1 - before, size - 1 - after) for before, after in padding)
    if not _suits_winograd(x, kernel, padding):
        return _direct(dy, _turn(kernel), reverse), _kernel_gradient(x, dy, size, padding)

    # dx is the convolution of dy with the turned kernel. Since <y, dy> = <x, dx>, pulling x back
    # through that gives the kernel's gradient, and both share one transform of dy.
    winograd = _Winograd(dy, size, reverse)
    spectrum, to_kernel = jax.vjp(lambda kernel: winograd.transform(_turn(kernel)), kernel)

    def add_block(total: Array, block: tuple[Maps, Maps]) -> tuple[Array, Maps]:
        x, dy = block
        dx, to_spectrum = jax.vjp(lambda spectrum: winograd.apply(spectrum, dy), spectrum)
        return total + to_spectrum(x)[0], dx

    blocks = _blocks(x, winograd.images_per_block), _blocks(dy, winograd.images_per_block)
    total, dx = jax.lax.scan(add_block, jnp.zeros_like(spectrum), blocks)
    return _unblock(dx, len(x)), to_kernel(total)[0]


_unstrided.defvjp(
    lambda x, kernel, padding: (_unstrided(x, kernel, padding), (x, kernel)), _gradients
)


def _kernel_gradient(x: Maps, dy: Maps, size: int, padding: Padding) -> Kernel:
    """The patches of `x`, with one row for each tap and channel, times `dy`."""
    _, height, width, outputs = dy.shape

    def add_block(total: Array, block: tuple[Maps, Maps]) -> tuple[Array, None]:
        x, dy = block
        planes = jnp.moveaxis(_pad(x, padding), -1, 0)
        rows = jnp.concatenate([planes[..., j : j + width] for j in range(size)])
        patches = jnp.concatenate([rows[:, :, i : i + height] for i in range(size)])
        return total + patches.reshape(len(patches), -1) @ dy.reshape(-1, outputs), None

    images = _PIXELS_PER_BLOCK / (height * width)
    zeros = jnp.zeros((size * size * x.shape[-1], outputs), x.dtype)
    total, _ = jax.lax.scan(add_block, zeros, (_blocks(x, images), _blocks(dy, images)))
    return total.reshape(size, size, -1, outputs)


def _suits_winograd(x: Maps, kernel: Kernel, padding: Padding) -> bool:
    size, _, *channels = kernel.shape
    if not 1 < size <= len(_POINTS) or min(channels) < _WIDE:
        return False
    return len(x) * math.prod(_Winograd(x, size, padding).tiles) >= _LEAST_TILES


class _Winograd:
    """The plan for one shape of image: the output is cut into tiles, each made from one window.

    Windows and kernels are transformed so that the convolution becomes a product at each of their
    entries, summed over the channels. That is one batched matrix product.
    """

    def __init__(self, x: Maps, size: int, padding: Padding) -> None:
        self.size, self.before = size, [before for before, _ in padding]
        self.sides = _output_sides(x, size, padding)
        self.tile = [_cheapest_tile(side, size) for side in self.sides]
        self.tiles = [-(-side // tile) for side, tile in zip(self.sides, self.tile, strict=True)]
        self.images_per_block = _TILES_PER_BLOCK / math.prod(self.tiles)
        self.of_window, self.of_kernel, self.to_tile = (
            jnp.asarray(np.kron(rows, columns), jnp.float32)
            for rows, columns in zip(*(_transforms(tile, size) for tile in self.tile), strict=True)
        )

    def transform(self, kernel: Kernel) -> Float[Array, "entries inputs outputs"]:
        return (self.of_kernel @ kernel.reshape(self.size**2, -1)).reshape(-1, *kernel.shape[2:])

    def apply(self, spectrum: Float[Array, "entries inputs outputs"], x: Maps) -> Maps:
        entries, inputs, outputs = spectrum.shape
        height, width = (tile * tiles for tile, tiles in zip(self.tile, self.tiles, strict=True))
        windows = _pad_to(x, self.before, [height + self.size - 1, width + self.size - 1])
        # Each pass puts an axis in front, so the rows are on axis 2 once the columns have been.
        for tile, side in (self.tile[1], width), (self.tile[0], height):
            starts = range(tile + self.size - 1)
            windows = jnp.stack([windows[:, :, i : i + side - tile + 1 : tile] for i in starts])
        windows = self.of_window @ windows.reshape(entries, -1)
        products = windows.reshape(entries, -1, inputs) @ spectrum
        tiles = self.to_tile @ products.reshape(entries, -1)
        y = tiles.reshape(*self.tile, len(x), *self.tiles, outputs).transpose(2, 3, 0, 4, 1, 5)
        return y.reshape(len(x), height, width, outputs)[:, : self.sides[0], : self.sides[1]]


def _cheapest_tile(side: int, size: int) -> int:
    tiles = range(1, len(_POINTS) + 3 - size)
    return min(tiles, key=lambda tile: -(-side // tile) * (tile + size - 1))


def _transforms(tile: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Along one axis: the transposes of Toom and Cook's product of polynomials."""
    window = tile + size - 1

    def evaluate(terms: int) -> np.ndarray:
        finite = np.vander(_POINTS[: window - 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    return np.linalg.inv(evaluate(window)).T, evaluate(size), evaluate(tile).T


def _turn(kernel: Kernel) -> Kernel:
    return kernel[::-1, ::-1].swapaxes(2, 3)


def _output_sides(x: Maps, size: int, padding: Padding) -> list[int]:
    return [side + sum(ends) - size + 1 for side, ends in zip(x.shape[1:3], padding, strict=True)]


def _pad(x: Maps, padding: Padding) -> Maps:
    return jax.lax.pad(x, x.dtype.type(0), [(*ends, 0) for ends in ((0, 0), *padding, (0, 0))])


def _pad_to(x: Maps, before: list[int], sides: list[int]) -> Maps:
    ends = zip(before, sides, x.shape[1:3], strict=True)
    return _pad(x, tuple((first, side - old - first) for first, side, old in ends))


def _blocks(x: Maps, about: float) -> Float[Array, "blocks images height width channels"]:
    """Blocks of about so many images. Blank ones are added if no such number divides the batch."""
    about = min(max(about, 1), len(x))
    choices = range(math.ceil(about / 2), math.floor(about * 2) + 1)
    images = min(choices, key=lambda images: (-len(x) % images, abs(math.log(images / about))))
    x = jnp.pad(x, [(0, -len(x) % images)] + [(0, 0)] * 3)
    return x.reshape(-1, images, *x.shape[1:])


def _unblock(blocks: Array, count: int) -> Maps:
    return blocks.reshape(-1, *blocks.shape[2:])[:count]
