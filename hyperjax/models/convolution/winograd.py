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
from jax.interpreters import ad
from jaxtyping import Array, Float

from hyperjax.models.convolution import cutting
from hyperjax.models.convolution.cutting import Kernel, Padding
from hyperjax.models.layers import Maps
from hyperjax.primitives import apart, primitive

Tiles = Float[Array, "entries tiles channels"]

_LEAST_CHANNELS = 12  # on both sides, from which the transforms pay for themselves
_KERNEL_COST = 3000  # of transforming the kernel, in products for each pair of channels
_TILES_PER_BLOCK = 256

# Where the polynomials are evaluated, besides infinity. More points would round badly.
_POINTS = (0, 1, -1, 2, -1 / 2)


class _Transform(NamedTuple):
    """Along one axis, a matrix that multiplies each of the `windows`, `stride` pixels apart."""

    matrix: tuple[tuple[float, ...], ...]
    stride: int
    windows: int

    @property
    def cells(self) -> int:
        """How many strides a window reaches into."""
        return -(-len(self.matrix[0]) // self.stride)

    @property
    def side(self) -> int:
        return (self.windows + self.cells - 1) * self.stride


def suits(x: Maps, kernel: Kernel, padding: Padding) -> bool:
    size, _, *channels = kernel.shape
    if not 1 < size <= len(_POINTS) or min(channels) < _LEAST_CHANNELS:
        return False
    sides = cutting.output_sides(x, size, padding)
    tilings = (_tiling(side, size) for side in sides)
    products = math.prod((tile + size - 1) * count for tile, count in tilings)
    return len(x) * (math.prod(sides) * size**2 - products) >= _KERNEL_COST


def convolve(x: Maps, kernel: Kernel, padding: Padding) -> Maps:
    size, sides = len(kernel), cutting.output_sides(x, len(kernel), padding)
    of_windows, of_kernel, of_tiles = zip(*(_transforms(side, size) for side in sides), strict=True)
    spectrum = jnp.asarray(np.kron(*of_kernel), kernel.dtype) @ kernel.reshape(size**2, -1)

    def multiply(x: Maps) -> Maps:
        x = cutting.pad_to(x, padding, [axis.side for axis in of_windows])
        products = _SPREAD.bind(x, along=of_windows) @ spectrum.reshape(-1, *kernel.shape[2:])
        return _GATHER.bind(products, along=of_tiles)[:, : sides[0], : sides[1]]

    tiles = math.prod(axis.windows for axis in of_tiles)
    return cutting.map_blocks(multiply, x, _TILES_PER_BLOCK / tiles)


def _tiling(side: int, size: int) -> tuple[int, int]:
    """The side and the number of the tiles that take the fewest products."""
    choices = ((tile, -(-side // tile)) for tile in range(1, len(_POINTS) + 3 - size))
    return min(choices, key=lambda choice: (choice[0] + size - 1) * choice[1])


def _transforms(side: int, size: int) -> tuple[_Transform, np.ndarray, _Transform]:
    """Of windows, kernel and tiles along one axis, from Toom and Cook's product of polynomials."""
    tile, count = _tiling(side, size)
    window = tile + size - 1

    def evaluate(terms: int) -> np.ndarray:
        finite = np.vander(_POINTS[: window - 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    def tiled(matrix: np.ndarray) -> _Transform:
        return _Transform(tuple(map(tuple, matrix.tolist())), tile, count)

    return tiled(np.linalg.inv(evaluate(window)).T), evaluate(size), tiled(evaluate(tile))


def _spread(x: Maps, *, along: tuple[_Transform, _Transform]) -> Tiles:
    """Every window, transformed along the columns and then along the rows."""
    front = x.ndim - 4  # axes that `vmap` has added
    # Each pass puts an axis in front, so the rows then lie where the columns did.
    for matrix, stride, windows in reversed(along):
        x, span = apart(x), (windows - 1) * stride + 1
        starts = range(len(matrix[0]))
        pixels = [jax.lax.slice_in_dim(x, i, i + span, stride, front + 2) for i in starts]
        x = _mix(np.array(matrix), pixels, front)
    return x.reshape(*x.shape[:front], -1, math.prod(x.shape[-4:-1]), x.shape[-1])


def _gather(tiles: Tiles, *, along: tuple[_Transform, _Transform]) -> Maps:
    """The transpose of `_spread`."""
    (*front, _, _, channels), (rows, columns) = tiles.shape, along
    entries, windows = (len(rows.matrix), len(columns.matrix)), (rows.windows, columns.windows)
    x = tiles.reshape(*front, *entries, -1, *windows, channels)
    return _overlap_add(apart(_overlap_add(x, rows, len(front))), columns, len(front))


def _overlap_add(x: Array, transform: _Transform, front: int) -> Array:
    """Along one axis, the entries become windows of pixels, which are added where they overlap."""
    matrix, cells, axis = np.array(transform.matrix), transform.cells, front + 2
    matrix = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % transform.stride)))
    windows = _mix(matrix.T, jnp.unstack(x, axis=front), axis + 1)
    parts = jnp.split(apart(windows) if cells > 2 else windows, cells, axis + 1)
    shifted = (
        jnp.pad(part, [(i, cells - 1 - i) if each == axis else (0, 0) for each in range(x.ndim)])
        for i, part in enumerate(parts)
    )
    return jax.lax.collapse(functools.reduce(jnp.add, shifted), axis, axis + 2)


def _mix(matrix: np.ndarray, parts: Iterable[Array], axis: int) -> Array:
    """`matrix` times `parts`, on a new `axis`. A matrix product would need them copied together."""
    terms = []
    for column, part in zip(matrix.T.astype(np.float32), parts, strict=True):
        shape = [-1 if other == axis else 1 for other in range(part.ndim + 1)]
        terms.append(column.reshape(shape) * jnp.expand_dims(part, axis))
    return functools.reduce(jnp.add, terms)


# Each is the other's gradient. JAX would derive sums along short axes, which are far slower.
_SPREAD, _GATHER = primitive(_spread), primitive(_gather)
ad.deflinear2(_SPREAD, lambda tiles, _, along: [_GATHER.bind(tiles, along=along)])
ad.deflinear2(_GATHER, lambda y, _, along: [_SPREAD.bind(y, along=along)])
