"""The mean and the variance of each column, in little memory."""

from typing import Any

import numpy as np
from jaxtyping import Float

_BLOCK = 2**16  # numbers that are widened to float64 at once


def column_moments(rows: Any) -> tuple[Float[np.ndarray, " d"], Float[np.ndarray, " d"]]:
    """`rows` needs a length, a shape and slices.

    The variance is exactly 0 for a column that is constant but for rounding, such as a sum of
    proportions. Dividing by it would turn that rounding into the largest of signals.
    """
    count, width, first = len(rows), rows.shape[-1], rows[:1]
    origin, step = first.reshape(width).astype(np.float64), max(_BLOCK // width, 1)
    total, squares = np.zeros((2, width))
    for start in range(0, count, step):
        block = rows[start : start + step].reshape(-1, width) - origin
        total, squares = total + block.sum(0), squares + np.einsum("nd,nd->d", block, block)
    mean, variance = origin + total / count, np.maximum(squares / count - (total / count) ** 2, 0)
    rounding = 2 * np.finfo(np.result_type(first.dtype, np.float32)).eps * np.abs(mean)
    return mean, np.where(np.sqrt(variance) <= rounding, 0, variance)
