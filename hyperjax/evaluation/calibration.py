"""Turning a classifier's logits into probabilities that match how often it is right."""

import bisect
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

_TEMPERATURES = np.geomspace(0.1, 10, 81)
_SOFTNESS = 0.1  # of the floor at 0, as a fraction of what smoothing gives each class


@dataclasses.dataclass(frozen=True)
class Calibration:
    """Maps logits to calibrated ones, and keeps the order of the classes.

    Attributes:
        temperature: The logits are divided by it.
        smoothing: The label smoothing ε to undo. A network that is trained with it learns
            p = (1 - ε) q + ε / K, where q is the true probability of each of the K classes.

    >>> print(jax.nn.softmax(Calibration(smoothing=0.2)(np.log([0.7, 0.3]))).round(2))
    [0.75 0.25]
    """

    temperature: float = 1.0
    smoothing: float = 0.0

    def __call__(self, logits: Float[Array, "*n k"] | np.ndarray) -> Float[Array, "*n k"]:
        if self.smoothing:
            excess = jax.nn.softmax(logits) * logits.shape[-1] / self.smoothing - 1
            logits = jnp.log(jax.nn.softplus(excess / _SOFTNESS))
        return jnp.asarray(logits) / self.temperature


def fit_temperature(logits: Float[np.ndarray, "n classes"], labels: Int[np.ndarray, " n"]) -> float:
    """The temperature, from 0.1 to 10, at which held-out images' labels are likeliest."""
    from scipy.special import logsumexp

    # Labels are smoothed by Laplace's rule of succession. Otherwise a few right answers would
    # select the lowest temperature, and the probabilities would be overconfident.
    smoothing, own = 1 / (len(labels) + 2), logits[np.arange(len(labels)), labels]
    expected = np.sum((1 - smoothing) * own + smoothing * logits.mean(-1), dtype=np.float64)

    def loss(index: int) -> float:
        temperature = _TEMPERATURES[index].item()
        return logsumexp(logits / temperature, axis=-1).sum() - expected / temperature

    # The loss has one minimum, so a bisection finds where it begins to rise.
    best = bisect.bisect(range(len(_TEMPERATURES) - 1), False, key=lambda k: loss(k + 1) > loss(k))
    return float(_TEMPERATURES[best])
