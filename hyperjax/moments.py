"""The mean and the variance of each column, in little memory."""

from typing import Any

import numpy as np
from jaxtyping import Float

_BLOCK = 2**16  # numbers that are widened to float64 at once


def column_moments(rows: Any) -> tuple[Float[np.ndarray, " d"], Float[np.ndarray, " d"]]:
    """`rows` needs a length, a shape and slices. The variance of a constant column is exactly 0."""
    count, width = len(rows), rows.shape[-1]
    origin, step = rows[:1].reshape(width).astype(np.float64), max(_BLOCK // width, 1)
    total, squares = np.zeros((2, width))
    for start in range(0, count, step):
        block = rows[start : start + step].reshape(-1, width) - origin
        total, squares = total + block.sum(0), squares + np.einsum("nd,nd->d", block, block)
    return origin + total / count, np.maximum(squares / count - (total / count) ** 2, 0)
