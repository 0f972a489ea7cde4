"""The one way in which a random sample of rows is drawn."""

import numpy as np
from jaxtyping import Int


def sample_rows(available: int, count: int | None, seed: int) -> Int[np.ndarray, " n"]:
    """Up to `count` different indices below `available`, in random order. None takes them all."""
    return np.random.default_rng(seed).permutation(available)[:count]
