"""The shapes of a convolution: its kernel, padding and output."""

from collections.abc import Sequence

import jax
from jaxtyping import Array, Float

Maps = Float[Array, "batch height width channels"]
Kernel = Float[Array, "rows columns inputs outputs"]
Padding = tuple[tuple[int, int], ...]  # before and after, for rows and columns; negative crops


def output_sides(x: Maps, size: int, padding: Padding, stride: int = 1) -> list[int]:
    ends = zip(x.shape[1:3], padding, strict=True)
    return [(side + sum(both) - size) // stride + 1 for side, both in ends]


def pad_to(x: Maps, padding: Padding, sides: Sequence[int]) -> Maps:
    """Pad before the rows and columns as `padding` says, and after them until they are `sides`."""
    ends = zip(padding, sides, x.shape[1:3], strict=True)
    inner = [(before, side - old - before, 0) for (before, _), side, old in ends]
    return jax.lax.pad(x, x.dtype.type(0), [(0, 0, 0), *inner, (0, 0, 0)])
