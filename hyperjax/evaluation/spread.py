"""The mean of several measurements, with their standard deviation."""

import statistics
from collections.abc import Sequence
from typing import Any


def mean_and_spread(values: Sequence[float]) -> dict[str, Any]:
    """The mean and the sample standard deviation, which is None for a single value."""
    spread = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.fmean(values), "std": spread}
