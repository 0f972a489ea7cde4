"""Classifying embeddings by the nearest prototype, from any number of examples of each class."""

import jax
import numpy as np
from jaxtyping import Float, Int

from hyperjax.evaluation.geometry import Points
from hyperjax.manifolds import poincare

# Candidates for the temperature, as multiples of `_median_gap`.
_TEMPERATURES = np.geomspace(0.1, 10, 41)


def centroids(points: Points, labels: Int[np.ndarray, " n"], c: float) -> Float[np.ndarray, "k d"]:
    """The Einstein midpoint of each label's points, in order of label. At c = 0 it is the mean."""
    members = [points[labels == label] for label in np.unique(labels)]
    most = max(map(len, members))
    padded = np.stack([np.pad(each, [(0, most - len(each)), (0, 0)]) for each in members])
    weights = np.float32(np.arange(most) < np.array(list(map(len, members)))[:, None])
    return np.asarray(jax.jit(poincare.einstein_midpoint)(padded, c, weights=weights))


def distances(x: Points, y: Points, c: float) -> Float[np.ndarray, "n m"]:
    """Pairwise distances on the ball, or Euclidean ones if c is 0."""
    return np.asarray(jax.jit(poincare.pairwise_dist)(x, y, c)) / (1 if c else 2)


def prototype_scores(
    queries: Points, support: Points, labels: Int[np.ndarray, " n"], c: float
) -> Float[np.ndarray, "queries k"]:
    """Logits: minus the distance to each class's centroid, over a temperature.

    The temperature is the one that best predicts the first example of each class from its others.
    With one example a class, it is the median gap between a query's two smallest distances.
    """
    from scipy.special import log_softmax

    found = distances(queries, centroids(support, labels, c), c)
    classes, firsts, counts = np.unique(labels, return_index=True, return_counts=True)
    if not (counts > 1).any():
        return -found / _median_gap(found)
    rest = np.delete(np.arange(len(labels)), firsts[counts > 1])
    held_out = distances(support[firsts[counts > 1]], centroids(support[rest], labels[rest], c), c)
    # Labels are smoothed by Laplace's rule of succession. Otherwise a few right answers would
    # select the lowest temperature, and the logits would be overconfident.
    smoothing = 1 / (len(held_out) + 2)
    targets = (1 - smoothing) * np.eye(len(classes))[counts > 1] + smoothing / len(classes)
    candidates = _median_gap(held_out) * _TEMPERATURES
    likelihoods = [np.sum(targets * log_softmax(-held_out / each, -1)) for each in candidates]
    return -found / candidates[np.argmax(likelihoods)]


def _median_gap(found: Float[np.ndarray, "n k"]) -> float:
    """The median gap between the two smallest distances in a row, or 1 if that is 0."""
    return float(np.median(np.diff(np.sort(found)[:, :2]))) or 1.0
