"""Max-pooling, with gradients that need no scatter."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from hyperjax.models.layers import Maps
from hyperjax.primitives import fusion_barrier


@jax.custom_jvp
def max_pool(x: Maps) -> Maps:
    """2 × 2 max-pooling. Its gradient takes one pass, and stores one byte for each output."""
    return fusion_barrier(functools.reduce(jnp.maximum, _corners(x)))


@max_pool.defjvp
def _max_pool_jvp(primals: tuple[Maps], tangents: tuple[Maps]) -> tuple[Maps, Maps]:
    y = max_pool(*primals)
    return y, _pick(_squares(*tangents), _winner(_corners(*primals), y), [[0, 1], [2, 3]])


@jax.custom_jvp
def overlapping_max_pool(x: Maps) -> Maps:
    """3 × 3 max-pooling of stride 2, whose gradient stores one byte for each output."""
    return fusion_barrier(functools.reduce(jnp.maximum, _taps(x)))


@overlapping_max_pool.defjvp
def _overlapping_jvp(primals: tuple[Maps], tangents: tuple[Maps]) -> tuple[Maps, Maps]:
    """Each window covers one 2 × 2 square, and the edges of the squares above and left of it."""
    (x,), (dx,), y = primals, tangents, overlapping_max_pool(*primals)
    squares = fusion_barrier(_squares(_pad(dx, (0, x.shape[1] % 2), (0, x.shape[2] % 2))))
    winner = fusion_barrier(_pad(_winner(_taps(x), y), (0, 1), (0, 1)))
    (height, width), terms = y.shape[1:3], []
    taps = np.pad(np.arange(9).reshape(3, 3), (1, 0), constant_values=9)
    for up, left in itertools.product(range(2), repeat=2):
        places = taps[2 - 2 * up : 4 - 2 * up, 2 - 2 * left : 4 - 2 * left]
        term = _pick(squares, winner[:, up : up + height, left : left + width], places)
        terms.append(_pad(term, (up, 1 - up), (left, 1 - left)))
    return y, fusion_barrier(functools.reduce(jnp.add, terms))[:, :height, :width]


def _squares(x: Maps) -> Float[Array, "batch rows 2 columns 2 channels"]:
    batch, height, width, channels = x.shape
    x = x[:, : height // 2 * 2, : width // 2 * 2]
    # JAX cannot infer an explicit sharding through a reshape that splits two axes at once.
    x = x.reshape(batch, height // 2, 2, *x.shape[2:])
    return x.reshape(*x.shape[:3], width // 2, 2, channels)


def _corners(x: Maps) -> list[Maps]:
    return [_squares(x)[:, :, i, :, j] for i, j in itertools.product(range(2), repeat=2)]


def _taps(x: Maps) -> list[Maps]:
    height, width = x.shape[1:3]
    padded = _pad(x, (1, 1), (1, 1), -jnp.inf)
    starts = itertools.product(range(3), repeat=2)
    return [padded[:, i : i + height : 2, j : j + width : 2] for i, j in starts]


def _winner(candidates: list[Maps], best: Maps) -> Array:
    """The index of the first candidate that equals `best`."""
    winner = jnp.int8(len(candidates) - 1)
    for index in reversed(range(len(candidates) - 1)):
        winner = jnp.where(candidates[index] == best, np.int8(index), winner)
    return winner


def _pick(squares: Array, winner: Array, places: ArrayLike) -> Maps:
    """From each square, the pixel whose entry in `places` equals `winner`, or 0 if none does."""
    numbers = np.asarray(places, np.int8).reshape(1, 1, 2, 1, 2, 1)
    return jnp.where(winner[:, :, None, :, None] == numbers, squares, 0).sum((2, 4))


def _pad(x: Array, rows: tuple[int, int], columns: tuple[int, int], value: float = 0) -> Array:
    return jnp.pad(x, ((0, 0), rows, columns, (0, 0)), constant_values=value)
