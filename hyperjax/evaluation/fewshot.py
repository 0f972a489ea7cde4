"""Accuracy over few-shot episodes, from embeddings that were computed once."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from hyperjax import parallel

_FLOATS_PER_DEVICE = 2**23


def episode_accuracy(
    logits: Callable[[Float[Array, "n way images d"]], Float[Array, "n way queries way"]],
    embeddings: Float[np.ndarray, "count d"],
    episodes: Int[np.ndarray, "episodes way images"],
) -> tuple[float, float]:
    """The mean accuracy of `episodes`, which index `embeddings`, and its 95% half-interval."""
    per_device = max(_FLOATS_PER_DEVICE // (episodes[0].size * embeddings.shape[-1]), 1)
    score = parallel.compile_with(Partial(_accuracies, Partial(logits), embeddings))
    accuracies = parallel.map_batches(score, episodes, per_device * jax.device_count(), "episodes")
    accuracies = accuracies.astype(np.float64)
    return float(accuracies.mean()), float(1.96 * accuracies.std() / np.sqrt(len(accuracies)))


def _accuracies(logits: Callable, embeddings: Array, episodes: Array) -> Float[Array, " n"]:
    predictions = logits(embeddings[episodes]).argmax(-1)
    return jnp.mean(predictions == jnp.arange(episodes.shape[1])[:, None], axis=(1, 2))
