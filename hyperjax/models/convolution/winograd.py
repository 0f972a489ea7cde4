"""Winograd's convolution (Lavin and Gray 2016), with as little as a quarter of the products.

The output is cut into tiles, each made from one window of the input. Windows and kernels are
transformed so that the convolution becomes a product at each of their entries, summed over the
channels. That is one batched matrix product.
"""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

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
    leading = x.ndim - 4
    # Each pass puts an axis in front, so the rows lie where the columns did.
    for matrix, stride, count in reversed(along):
        x, before = apart(x), (slice(None),) * (leading + 2)
        last = (count - 1) * stride + 1
        pixels = [x[*before, i : i + last : stride] for i in range(len(matrix[0]))]
        x = _mix(np.array(matrix), pixels, leading)
    return x.reshape(*x.shape[:leading], -1, math.prod(x.shape[-4:-1]), x.shape[-1])


def _gather(tiles: Tiles, *, along: tuple[_Transform, _Transform]) -> Maps:
    """The transpose of `_spread`: windows that overlap are added."""
    *lead, _, _, channels = tiles.shape
    leading, (rows, columns) = len(lead), along
    entries, counts = (len(rows.matrix), len(columns.matrix)), (rows.windows, columns.windows)
    x = tiles.reshape(*lead, *entries, -1, *counts, channels)
    for second, axis in enumerate(along):
        parts, sums = jnp.unstack(apart(x) if second else x, axis=leading), []
        matrix = np.array(axis.matrix)
        matrix = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % axis.stride)))
        for cell, block in enumerate(np.split(matrix, axis.cells, axis=1)):
            edges = [(0, 0)] * x.ndim
            edges[leading + 2] = cell, axis.cells - 1 - cell
            sums.append(jnp.pad(_mix(block.T, parts, leading + 3), edges))
        x = functools.reduce(jnp.add, sums)
        x = x.reshape(*x.shape[: leading + 2], -1, *x.shape[leading + 4 :])
    return x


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
