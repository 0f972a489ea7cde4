"""Classifying embeddings by the nearest prototype, from any number of examples of each class."""

import jax
import numpy as np
from jaxtyping import Float, Int

from hyperjax.evaluation.calibration import fit_temperature
from hyperjax.evaluation.geometry import Points
from hyperjax.manifolds import poincare


def centroids(points: Points, labels: Int[np.ndarray, " n"], c: float) -> Float[np.ndarray, "k d"]:
    """The Einstein midpoint of each label's points, in order of label. At c = 0 it is the mean."""
    _, sizes = np.unique(labels, return_counts=True)
    by_label, starts = np.argsort(labels, kind="stable"), np.cumsum(sizes) - sizes
    found, scales = (
        np.empty((len(sizes), points.shape[-1]), np.float32),
        np.ceil(np.log2(sizes) / 2),
    )
    for scale in np.unique(scales):  # Classes are padded only to the largest of a similar size.
        chosen = scales == scale
        places = np.arange(sizes[chosen].max())
        is_member = places < sizes[chosen, None]
        members = points[by_label[starts[chosen, None] + places * is_member]]
        found[chosen] = jax.jit(poincare.einstein_midpoint)(
            members, c, weights=np.float32(is_member)
        )
    return found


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
    found = distances(queries, centroids(support, labels, c), c)
    _, firsts, counts = np.unique(labels, return_index=True, return_counts=True)
    if not (counts > 1).any():
        return -found / _median_gap(found)
    rest = np.delete(np.arange(len(labels)), firsts[counts > 1])
    held_out = distances(support[firsts[counts > 1]], centroids(support[rest], labels[rest], c), c)
    gap = _median_gap(held_out)
    return -found / (gap * fit_temperature(-held_out / gap, np.flatnonzero(counts > 1)))


def _median_gap(found: Float[np.ndarray, "n k"]) -> float:
    """The median gap between the two smallest distances in a row, or 1 if that is 0."""
    return float(np.median(np.diff(np.sort(found)[:, :2]))) or 1.0
