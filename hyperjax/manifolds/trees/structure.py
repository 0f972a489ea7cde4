"""A tree's depths, ancestors and path lengths, in NumPy."""

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike


def depths(parents: ArrayLike) -> Int[np.ndarray, " n"]:
    """The number of edges from each node up to its root. Anything but a tree is refused.

    Args:
        parents: Node i's parent, or -1.

    >>> depths([-1, 0, 0, 2]).tolist()
    [0, 1, 1, 2]
    """
    above = np.asarray(parents)
    if above.ndim != 1 or above.dtype.kind not in "iu" or not len(above):
        raise ValueError(f"parents must be a list of integers, got {above.dtype} of {above.shape}")
    if len(wrong := np.flatnonzero((above < -1) | (above >= len(above)))):
        raise ValueError(f"node {wrong[0]} has the parent {above[wrong[0]]}, which is no node")
    found = (above >= 0).astype(int)
    for _ in range(len(above).bit_length()):  # Each pass doubles the distance to `above`.
        found = found + np.where(above >= 0, found[above], 0)
        above = np.where(above >= 0, above[above], -1)
    if (above >= 0).any():
        raise ValueError(f"node {above[above >= 0][0]} is its own ancestor")
    return found


def ancestor_pairs(parents: ArrayLike) -> Int[np.ndarray, "pairs 2"]:
    """Every node with each of its ancestors: the transitive closure.

    Args:
        parents: Node i's parent, or -1.

    >>> ancestor_pairs([-1, 0, 1]).tolist()
    [[1, 0], [2, 1], [2, 0]]
    """
    parents, pairs = np.asarray(parents), [np.empty((0, 2), int)]
    nodes = above = np.arange(len(parents))
    for _ in range(depths(parents).max()):
        nodes, above = nodes[parents[above] >= 0], parents[above][parents[above] >= 0]
        pairs.append(np.stack([nodes, above], -1))
    return np.concatenate(pairs)


def path_lengths(parents: ArrayLike) -> Int[np.ndarray, "n n"]:
    """The number of edges between every two nodes.

    Args:
        parents: Node i's parent, or -1.

    >>> path_lengths([-1, 0, 0]).tolist()
    [[0, 1, 1], [1, 0, 2], [1, 2, 0]]
    """
    count, parents = len(depths(parents)), with_one_root(parents)
    order, lengths = np.argsort(depths(parents)), np.zeros((len(parents),) * 2, np.int32)
    for done, node in enumerate(order[1:], 1):  # each node is one further than its parent
        lengths[node, order[:done]] = lengths[order[:done], node] = (
            lengths[parents[node], order[:done]] + 1
        )
    return lengths[:count, :count]


def with_one_root(parents: ArrayLike) -> Int[np.ndarray, " m"]:
    is_root = (parents := np.asarray(parents).astype(int)) < 0
    return np.append(np.where(is_root, len(parents), parents), -1) if is_root.sum() > 1 else parents
