"""How well predictions and embeddings agree with a tree over the classes.

The tree is given as `ancestors`: for each class, the number of its node on each level, finest
first. Level 0 is the classes themselves, and one root is above the last level.
"""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from hyperjax.evaluation.accuracy import check_predictions, top1
from hyperjax.evaluation.prototypes import centroids, distances
from hyperjax.sampling import sample_rows

Ancestors = Int[np.ndarray, "classes levels"]

_MOST_CENTROIDS = 2000


def heights(ancestors: Ancestors, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The level of the lowest common ancestor of two classes: 0 for the same, 1 for siblings."""
    return np.sum(ancestors[first] != ancestors[second], axis=-1)


def evaluate_hierarchy(
    logits: Float[np.ndarray, "n classes"],
    embeddings: Float[np.ndarray, "n d"],
    labels: Int[np.ndarray, " n"],
    ancestors: Ancestors,
    c: float,
) -> dict[str, Any]:
    """Accuracy on each level, the severity of mistakes, and how well centroids match the tree.

    `severity` is the mean height of the mistakes, and `severity_by_chance` what random wrong
    answers for the same images would get. `correlation` is Pearson's, over pairs of classes,
    between their distance in the tree and that of their centroids: on the ball, or Euclidean if c
    is 0. An undefined result, such as the severity when there are no mistakes, is None.
    """
    check_predictions(logits, labels)
    predictions, classes = logits.argmax(-1), len(ancestors)
    truth, mistakes = labels[predictions != labels], predictions[predictions != labels]
    # A mistake's height is the number of levels on which the two classes have different nodes. To
    # sum it over a class's possible mistakes, count the classes outside its node on each level.
    summed = np.sum([classes - np.bincount(level)[level] for level in ancestors.T], 0)
    return {
        "count": len(labels),
        "accuracy": [top1(level[predictions], level[labels]) for level in ancestors.T],
        "severity": float(heights(ancestors, truth, mistakes).mean()) if len(truth) else None,
        "severity_by_chance": float(summed[truth].mean() / (classes - 1)) if len(truth) else None,
        "correlation": _correlation(embeddings, labels, ancestors, c),
    }


def _correlation(x: np.ndarray, labels: np.ndarray, ancestors: Ancestors, c: float) -> float | None:
    present = np.unique(labels)
    present = np.sort(present[sample_rows(len(present), _MOST_CENTROIDS, 0)])
    rows = np.isin(labels, present)
    centres, (i, j) = centroids(x[rows], labels[rows], c), np.triu_indices(len(present), 1)
    pairs = np.stack(
        [heights(ancestors, present[i], present[j]), distances(centres, centres, c)[i, j]]
    )
    return float(np.corrcoef(pairs)[0, 1]) if len(i) and np.ptp(pairs, axis=1).all() else None


def back_off(
    probabilities: Float[np.ndarray, "n classes"], ancestors: Ancestors, confidence: float
) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """For each image, the deepest node whose classes' total probability reaches `confidence`.

    Returns the node's level, its number and its probability. If no node below the root reaches
    `confidence`, the result is the root, which is node 0 on the level above the last.

    >>> tree = np.array([[0, 0], [1, 0], [2, 1]])
    >>> [found.item() for found in back_off(np.array([[0.5, 0.25, 0.25]]), tree, 0.7)]
    [1, 0, 0.75]
    """
    count = len(probabilities)
    levels, nodes = np.full(count, ancestors.shape[1]), np.zeros(count, int)
    node_probabilities = np.ones(count)
    for level, column in reversed(list(enumerate(ancestors.T))):
        order = np.argsort(column, kind="stable")
        firsts = np.searchsorted(column[order], np.arange(column.max() + 1))
        totals = np.add.reduceat(probabilities[:, order], firsts, axis=1)
        is_sure = totals.max(-1) >= confidence
        levels[is_sure], nodes[is_sure] = level, totals.argmax(-1)[is_sure]
        node_probabilities[is_sure] = totals.max(-1)[is_sure]
    return levels, nodes, node_probabilities
