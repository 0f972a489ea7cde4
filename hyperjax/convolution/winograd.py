"""Winograd's convolution (Lavin and Gray 2016), with as little as a quarter of the products.

The output is cut into tiles, each made from one window of the input. Windows and kernels are
transformed so that the convolution becomes a product at each of their entries, summed over the
channels. That is one batched matrix product.
"""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hyperjax.convolution.blocks import map_blocks
from hyperjax.convolution.shapes import Kernel, Maps, Padding, output_sides, pad_to
from hyperjax.primitives import fusion_barrier

Tiles = Float[Array, "entries tiles channels"]

_LEAST_CHANNELS = 8  # With fewer inputs or outputs, the transforms cost more than they save.
_KERNEL_COST = 3000  # of transforming the kernel, in products for each pair of channels
_TILES_PER_BLOCK = 256

# Where the polynomials are evaluated, besides infinity. More points would round badly.
_POINTS = (0, 1, -1, 2, -1 / 2)


class _Transform(NamedTuple):
    """Along one axis, a matrix that multiplies each of the `windows`, `stride` pixels apart."""

    matrix: np.ndarray
    stride: int
    windows: int

    @property
    def cells(self) -> int:
        """How many strides a window reaches into."""
        return -(-self.matrix.shape[1] // self.stride)

    @property
    def side(self) -> int:
        return (self.windows + self.cells - 1) * self.stride


def suits(x: Maps, kernel: Kernel, padding: Padding) -> bool:
    size, _, *channels = kernel.shape
    if not 1 < size <= len(_POINTS) or min(channels) < _LEAST_CHANNELS:
        return False
    sides = output_sides(x, size, padding)
    tilings = (_tiling(side, size) for side in sides)
    products = math.prod((tile + size - 1) * count for tile, count in tilings)
    return len(x) * (math.prod(sides) * size**2 - products) >= _KERNEL_COST


def convolve(x: Maps, kernel: Kernel, padding: Padding) -> Maps:
    size, sides = len(kernel), output_sides(x, len(kernel), padding)
    of_windows, of_kernel, of_tiles = zip(*(_transforms(side, size) for side in sides), strict=True)
    spectrum = jnp.asarray(np.kron(*of_kernel), kernel.dtype) @ kernel.reshape(size**2, -1)

    def multiply(x: Maps, spectrum: Array) -> Maps:
        x = pad_to(x, padding, [axis.side for axis in of_windows])
        products = _to_tiles(of_windows, x) @ spectrum
        return _from_tiles(of_tiles, products)[:, : sides[0], : sides[1]]

    tiles = math.prod(axis.windows for axis in of_tiles)
    return map_blocks(
        multiply, x, spectrum.reshape(-1, *kernel.shape[2:]), _TILES_PER_BLOCK / tiles
    )


def _tiling(side: int, size: int) -> tuple[int, int]:
    """The side and the number of the tiles that take the fewest products."""
    choices = ((tile, -(-side // tile)) for tile in range(1, len(_POINTS) + 3 - size))
    return min(choices, key=lambda choice: (choice[0] + size - 1) * choice[1])


def _transforms(side: int, size: int) -> tuple[_Transform, np.ndarray, _Transform]:
    """The transforms of windows, kernel and tiles along one axis, by the Toom-Cook algorithm."""
    tile, count = _tiling(side, size)
    window = tile + size - 1

    def evaluate(terms: int) -> np.ndarray:
        finite = np.vander(_POINTS[: window - 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    of_windows = _Transform(np.linalg.inv(evaluate(window)).T, tile, count)
    return of_windows, evaluate(size), _Transform(evaluate(tile), tile, count)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _to_tiles(along: tuple[_Transform, ...], x: Maps) -> Tiles:
    """Every window, transformed along the columns and then along the rows."""
    # Each pass adds a leading axis, so axis 2 is the columns in the first and the rows in the next.
    for matrix, stride, windows in reversed(along):
        x, span = fusion_barrier(x), (windows - 1) * stride + 1
        pixels = [jax.lax.slice_in_dim(x, i, i + span, stride, 2) for i in range(matrix.shape[1])]
        x = _mix(matrix, pixels, 0)
    return x.reshape(math.prod(x.shape[:2]), -1, x.shape[-1])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _from_tiles(along: tuple[_Transform, ...], tiles: Tiles) -> Maps:
    """The transpose of `_to_tiles`."""
    rows, columns = along
    entries, windows = (len(rows.matrix), len(columns.matrix)), (rows.windows, columns.windows)
    x = tiles.reshape(*entries, -1, *windows, tiles.shape[2])
    return _overlap_add(columns, fusion_barrier(_overlap_add(rows, x)))


# Each transform is the other's transpose. The gradients that JAX would derive sum along short axes,
# which is far slower.
_to_tiles.defvjp(
    lambda *both: (_to_tiles.fun(*both), None), lambda t, _, dy: (_from_tiles.fun(t, dy),)
)
_from_tiles.defvjp(
    lambda *both: (_from_tiles.fun(*both), None), lambda t, _, dy: (_to_tiles.fun(t, dy),)
)


def _overlap_add(transform: _Transform, x: Array) -> Array:
    """The entries on axis 0 become windows of pixels, which are added where they overlap."""
    matrix, cells = transform.matrix, transform.cells
    matrix = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % transform.stride)))
    windows = _mix(matrix.T, jnp.unstack(x), 3)
    slices = jnp.split(fusion_barrier(windows) if cells > 2 else windows, cells, 3)
    shifted = (
        jnp.pad(piece, [(i, cells - 1 - i) if axis == 2 else (0, 0) for axis in range(x.ndim)])
        for i, piece in enumerate(slices)
    )
    return jax.lax.collapse(functools.reduce(jnp.add, shifted), 2, 4)


def _mix(matrix: np.ndarray, slices: Iterable[Array], axis: int) -> Array:
    """`matrix` times `slices`, on a new `axis`. A matrix product would have to stack them first."""
    terms = []
    for column, piece in zip(matrix.T.astype(np.float32), slices, strict=True):
        shape = [-1 if other == axis else 1 for other in range(piece.ndim + 1)]
        terms.append(jax.lax.mul(column.reshape(shape), jax.lax.expand_dims(piece, [axis])))
    return functools.reduce(jax.lax.add, terms)  # `jnp` would take longer to trace
