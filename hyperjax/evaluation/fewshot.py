"""Accuracy over few-shot episodes, from embeddings that were computed once."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from hyperjax import parallel

_FLOATS_PER_DEVICE = 2**23


def episode_accuracy(
    logits: Callable[[Float[Array, "n way images d"]], Float[Array, "n way queries way"]],
    embeddings: Float[np.ndarray, "count d"],
    episodes: Int[np.ndarray, "episodes way images"],
) -> tuple[float, float]:
    """The mean accuracy of `episodes`, which index `embeddings`, and its 95% half-interval."""
    per_device = max(_FLOATS_PER_DEVICE // (episodes[0].size * embeddings.shape[-1]), 1)
    score = parallel.compile_with(Partial(_correct, parallel.as_partial(logits), embeddings))
    batch_size = per_device * jax.device_count()
    correct = parallel.map_batches(score, episodes, batch_size, "score", unit="episode")
    return float(correct.mean()), float(1.96 * correct.mean((1, 2)).std() / np.sqrt(len(correct)))


def _correct(logits: Callable, embeddings: Array, episodes: Array) -> Bool[Array, "n way queries"]:
    return logits(embeddings[episodes]).argmax(-1) == jnp.arange(episodes.shape[1])[:, None]
