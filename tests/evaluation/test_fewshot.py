import functools

import numpy as np
import pytest

from hyperjax.evaluation.fewshot import episode_accuracy
from hyperjax.models import prototype_logits


def test_mean_and_interval_over_episodes():
    embeddings = np.float32([[0.0], [0.1], [0.8], [0.9]])
    both_right, one_right = [[0, 1], [3, 2]], [[0, 2], [3, 2]]
    episodes = np.array([both_right] * 5 + [one_right] * 2)
    logits = functools.partial(prototype_logits, shot=1, c=1.0, temperature=1.0)
    accuracies = [1] * 5 + [0.5] * 2
    expected = np.mean(accuracies), 1.96 * np.std(accuracies) / np.sqrt(7)
    assert episode_accuracy(logits, embeddings, episodes) == pytest.approx(expected)
