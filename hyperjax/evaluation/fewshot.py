"""Accuracy over few-shot episodes, from embeddings that were computed once."""

from collections.abc import Callable

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from hyperjax import parallel

_FLOATS_PER_DEVICE = 2**23


Logits = Callable[[Float[Array, "n way images d"]], Float[Array, "n way queries way"]]
Episodes = Int[np.ndarray, "episodes way images"]


def episode_accuracy(
    logits: Logits, embeddings: Float[np.ndarray, "count d"], episodes: Episodes
) -> tuple[float, float]:
    """The mean accuracy of `episodes`, which index `embeddings`, and its 95% half-interval."""
    return accuracy_of(episode_answers(logits, embeddings, episodes))


def accuracy_of(answers: Int[np.ndarray, "episodes way queries"]) -> tuple[float, float]:
    """The same from `episode_answers`."""
    correct = answers == np.arange(answers.shape[1])[:, None]
    return float(correct.mean()), float(1.96 * correct.mean((1, 2)).std() / np.sqrt(len(correct)))


def episode_answers(
    logits: Logits, embeddings: Float[np.ndarray, "count d"], episodes: Episodes
) -> Int[np.ndarray, "episodes way queries"]:
    """For each query, which of its episode's classes is predicted."""
    per_device = max(_FLOATS_PER_DEVICE // (episodes[0].size * embeddings.shape[-1]), 1)
    answer = parallel.compile_with(Partial(_answers, parallel.as_partial(logits), embeddings))
    batch_size = per_device * jax.device_count()
    return parallel.map_batches(answer, episodes, batch_size, "score", unit="episode")


def _answers(logits: Callable, embeddings: Array, episodes: Array) -> Int[Array, "n way queries"]:
    return logits(embeddings[episodes]).argmax(-1)
