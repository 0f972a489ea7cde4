"""How faithfully points on the ball embed a tree. At c = 0 the points are Euclidean."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from hyperjax.manifolds import poincare
from hyperjax.manifolds.trees.structure import path_lengths

_ROWS = 256


class Distortion(NamedTuple):
    mean: float  # of |embedded distance / (scale × path length) - 1|; 0 is perfect
    worst: float  # the largest stretch of a pair over the smallest; 1 is perfect


class Ranking(NamedTuple):
    mean_rank: float  # 1 is perfect
    mean_average_precision: float  # 1 is perfect


def distortion(x: ArrayLike, parents: ArrayLike, c: float) -> Distortion:
    """How far the points' distances are from one scale times the tree's, over all pairs.

    The scale is the mean of their ratios, so a tree that is only enlarged has no distortion.

    Args:
        x: One point for each node.
        parents: Node i's parent, or -1.
        c: The curvature is -c.

    >>> distortion([[0.0], [1.0], [3.0]], [-1, 0, 1], c=0.0).worst
    2.0
    """
    x, lengths = jnp.asarray(x), path_lengths(parents)
    if x.ndim != 2 or not 2 <= len(x) == len(lengths):
        raise ValueError(f"{len(lengths)} nodes, two or more, need a point each, got {x.shape}")
    pairs = np.triu_indices(len(x), 1)
    ratios = np.asarray(poincare.pairwise_dist(x, x, c), np.float64)[pairs] / lengths[pairs]
    worst = ratios.max() / ratios.min() if ratios.min() else np.inf
    return Distortion(float(np.abs(ratios / (ratios.mean() or 1) - 1).mean()), float(worst))


def ranking(x: ArrayLike, pairs: ArrayLike, c: float) -> Ranking:
    """Nickel and Kiela's (2017) test of reconstruction: are a node's relatives its nearest points?

    For each pair (u, v), the rank of v is one more than the number of nodes that are not related
    to u and are no further from it. Average precision is taken for each u, and then averaged.

    Args:
        x: One point for each node.
        pairs: The related nodes, such as `ancestor_pairs(parents)`. They need not form a tree.
        c: The curvature is -c.

    >>> ranking([[0.0], [3.0], [1.0]], [[0, 1]], c=0.0)
    Ranking(mean_rank=2.0, mean_average_precision=0.5)
    """
    x, pairs = jnp.asarray(x), np.asarray(pairs)
    is_pairs = pairs.ndim == 2 and pairs.shape[1] == 2 and pairs.size and pairs.dtype.kind in "iu"
    if not (is_pairs and pairs.min() >= 0 and pairs.max() < len(x) and np.isfinite(x).all()):
        raise ValueError(f"pairs must be rows of two indices into {len(x)} finite points")
    pairs = np.unique(pairs, axis=0)
    nodes, firsts = np.unique(pairs[:, 0], return_index=True)
    relatives, ranks = np.split(pairs[:, 1], firsts[1:]), []
    for start in range(0, len(nodes), _ROWS):
        block = slice(start, start + _ROWS)
        rows = np.asarray(poincare.pairwise_dist(x[nodes[block]], x, c))
        for node, related, row in zip(nodes[block], relatives[block], rows, strict=True):
            others = np.sort(np.delete(row, [node, *related]))
            ranks.append(1 + np.searchsorted(others, np.sort(row[related]), side="right"))
    precisions = [np.mean((k := np.arange(1, len(each) + 1)) / (k + each - 1)) for each in ranks]
    return Ranking(float(np.concatenate(ranks).mean()), float(np.mean(precisions)))
