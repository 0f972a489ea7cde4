import tracemalloc

import numpy as np
import pytest
from scipy.special import softmax

from hyperjax.evaluation.prototypes import centroids, prototype_scores


def test_classes_of_unequal_size_get_their_own_midpoints():
    points, labels = np.float32([[0, 0], [0, 0.3], [0.8, 0]]), np.array([2, 5, 2])
    np.testing.assert_allclose(centroids(points, labels, 1.0), [[0.5, 0], [0, 0.3]], atol=1e-6)
    np.testing.assert_allclose(centroids(points, labels, 0.0), [[0.4, 0], [0, 0.3]], atol=1e-6)


@pytest.mark.parametrize("noise", [0.03, 0.06])
def test_the_temperature_makes_confidence_follow_accuracy(noise):
    random, labels = np.random.default_rng(0), np.arange(2000) % 100
    points = np.float32(
        random.normal(0, 0.05, (100, 16))[labels] + random.normal(0, noise, (2000, 16))
    )
    probabilities = softmax(prototype_scores(points[500:], points[:500], labels[:500], 1.0), -1)
    assert probabilities.max(-1).mean() == pytest.approx(
        np.mean(probabilities.argmax(-1) == labels[500:]), abs=0.1
    )


def test_centroids_of_uneven_classes_take_memory_by_the_number_of_images():
    labels = np.concatenate([np.arange(3000) // 3, np.zeros(3000, int)])
    points = np.random.default_rng(0).normal(0, 0.01, (6000, 64)).astype(np.float32)
    tracemalloc.start()
    found = centroids(points, labels, 0.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * points.nbytes  # Padding each class to the largest would take 500 times.
    means = [points[labels == label].mean(0, dtype=np.float64) for label in range(1000)]
    np.testing.assert_allclose(found, means, atol=1e-7)
