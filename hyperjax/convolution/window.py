"""A sliding window over rows and columns, from the arguments that Flax's layers take."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

from hyperjax.convolution.choice import convolve, direct
from hyperjax.convolution.shapes import Kernel, Padding


class Window(NamedTuple):
    """Its methods take arrays of shape (..., rows, columns, channels)."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    padding: Padding

    @classmethod
    def over(
        cls,
        x: Array,
        size: int | Sequence[int],
        strides: int | Sequence[int] | None,
        padding: str | int | Sequence[int | tuple[int, int]],
    ) -> Self:
        if x.ndim < 3:
            raise ValueError(f"expected rows, columns and coordinates, got shape {x.shape}")
        size, strides, sides = _two(size), _two(strides or 1), x.shape[-3:-1]
        if isinstance(padding, str):
            if padding not in ("SAME", "SAME_LOWER", "VALID"):
                raise ValueError(f"padding must be SAME, VALID or numbers, got {padding!r}")
            padding = jax.lax.padtype_to_pads(sides, size, strides, padding)
        ends = tuple(map(_two, _two(padding)))
        if any(side + sum(both) < n for side, both, n in zip(sides, ends, size, strict=True)):
            raise ValueError(f"a window of {size} does not fit in {sides} with padding {ends}")
        return cls(size, strides, ends)

    def convolve(self, x: Array, kernel: Kernel) -> Array:
        maps = x.reshape(-1, *x.shape[-3:])
        if len(set(self.size)) == len(set(self.strides)) == 1:
            y = convolve(maps, kernel, self.strides[0], self.padding)
        else:
            y = direct(maps, kernel, self.padding, self.strides)
        return y.reshape(*x.shape[:-3], *y.shape[1:])

    def sums(self, x: Array) -> Array:
        """The sum over each window. `lax.reduce_window` is far slower on a CPU."""
        for axis in 0, 1:
            x = functools.reduce(jnp.add, self._shifted(x, axis))
        return x

    def cells(self, x: Array) -> list[Array]:
        """For each place in the window, what every window has there."""
        return list(itertools.chain(*(self._shifted(row, 1) for row in self._shifted(x, 0))))

    def _shifted(self, x: Array, axis: int) -> list[Array]:
        size, stride, at = self.size[axis], self.strides[axis], x.ndim - 3 + axis
        x = jnp.pad(x, [self.padding[axis] if other == at else (0, 0) for other in range(x.ndim)])
        span = x.shape[at] - size + 1
        return [jax.lax.slice_in_dim(x, start, start + span, stride, at) for start in range(size)]


def _two(value: int | Sequence) -> tuple:
    pair = tuple(value) if isinstance(value, Sequence) else (value,) * 2
    if len(pair) != 2:
        raise ValueError(f"expected one number, or one for rows and one for columns, got {value}")
    return pair
