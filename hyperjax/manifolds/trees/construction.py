"""Sarkar's construction (2011), with the directions of Sala et al. (2018) in more dimensions."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from hyperjax.manifolds.trees.structure import depths, with_one_root

# Rounding to float32 may move the deepest node by this fraction of an edge.
_TOLERANCE = 0.01
_ROUNDING = 2.0**-24


def embed(parents: ArrayLike, dim: int, edge_length: float, c: float) -> Float[Array, "n dim"]:
    """Points for a tree's nodes, with no training. The root is at the origin.

    Every edge gets the same length, and the edges at a node point as far apart as they can. Longer
    edges distort the tree less, until its deepest nodes are too near the boundary for float32.
    That is refused, with the length that fits.

    Args:
        parents: Node i's parent, or -1.
        dim: The ball's dimension, 2 or more.
        edge_length: The hyperbolic distance from a node to its parent.
        c: The curvature is -c, with c above 0.

    >>> from hyperjax.manifolds import poincare
    >>> x = embed([-1, 0, 0, 1], dim=2, edge_length=2.0, c=1.0)
    >>> print(f"{poincare.dist(x[3], x[1], 1.0):.3f}")
    2.000
    """
    count, parents = len(depths(parents)), with_one_root(parents)
    if not (dim >= 2 and 0 < edge_length < math.inf and 0 < c < math.inf):
        raise ValueError(
            f"dim must be 2 or more, and edge_length and c above 0, got {dim}, {edge_length}, {c}"
        )
    depth = depths(parents)
    if edge_length * c**0.5 > (longest := _longest_edge(int(depth.max()))):
        unit = 10.0 ** (math.floor(math.log10(longest / c**0.5)) - 2)
        raise ValueError(
            f"a tree of depth {depth.max()} is too deep for float32 at edge_length={edge_length}: "
            f"the longest that fits is {math.floor(longest / c**0.5 / unit) * unit:.3g}"
        )

    # The construction runs in float64 on the unit ball, so each point is rounded to float32 once.
    x, step = np.zeros((len(parents), dim)), math.tanh(edge_length * c**0.5 / 2)
    children: dict[int, list[int]] = {}
    for node in np.argsort(depth, kind="stable")[1:].tolist():
        children.setdefault(parents[node], []).append(node)
    for node, below in children.items():
        if parents[node] < 0:
            directions = _separated_directions(len(below), dim)
        else:  # Seen from the node, one direction is taken by its parent.
            first, *others = _separated_directions(len(below) + 1, dim)
            directions = _reflect(np.array(others), first, _move(-x[node], x[parents[node]]))
        x[below] = _move(x[node], step * directions)
    return jnp.asarray(x[:count] / c**0.5, jnp.float32)


def _longest_edge(depth: int) -> float:
    """Rounding moves a point at distance R by up to sinh R times the rounding's relative size."""
    if _ROUNDING * depth >= _TOLERANCE:
        raise ValueError(f"a tree of depth {depth} is too deep for float32 at any edge_length")
    length = 40.0  # The iteration falls from here until rounding equals the tolerance.
    for _ in range(200 if depth else 0):
        length = math.asinh(_TOLERANCE * length / _ROUNDING) / depth
    return length if depth else math.inf


def _move(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """x ⊕ y, in float64 whatever JAX is set to."""
    total, gap = x + y, 1 - x @ x
    square = np.sum(total**2, -1, keepdims=True)
    return (gap * total + square * x) / (gap * (1 - np.sum(y**2, -1, keepdims=True)) + square)


def _reflect(vectors: np.ndarray, unit: np.ndarray, towards: np.ndarray) -> np.ndarray:
    """The vectors, under the reflection that makes `unit` point `towards`."""
    normal = unit - towards / np.linalg.norm(towards)
    if (square := normal @ normal) < 1e-16:
        return vectors
    return vectors - 2 * np.outer(vectors @ normal, normal) / square


@functools.lru_cache(256)
def _separated_directions(count: int, dim: int) -> Float[np.ndarray, "count dim"]:
    """Unit vectors that are far apart: a polygon, a simplex, ± the axes, or found by repulsion."""
    if dim == 2 or count <= 2:
        angles = 2 * np.pi * np.arange(count) / count
        return np.pad(np.stack([np.cos(angles), np.sin(angles)], -1), [(0, 0), (0, dim - 2)])
    if count <= dim + 1:
        corners = np.linalg.svd(np.eye(count) - 1 / count)[0][:, :-1]
        x = np.pad(corners, [(0, 0), (0, dim + 1 - count)])
    elif count <= 2 * dim:
        x = np.vstack([np.eye(dim), -np.eye(dim)])[:count]
    else:
        x = np.random.RandomState(0).standard_normal((count, dim))
        for stride in np.linspace(0.5, 0, min(200, 2**27 // count**2)):
            x /= np.linalg.norm(x, axis=-1, keepdims=True)
            squares = 2 - 2 * x @ x.T + np.diag(np.full(count, np.inf))
            nearest = squares.min(-1, keepdims=True)
            push = -((nearest / squares) ** 4) @ x
            push -= x * np.sum(push * x, -1, keepdims=True)
            size = np.linalg.norm(push, axis=-1, keepdims=True) + 1e-12
            x += stride * np.sqrt(nearest) * push / size
    return x / np.linalg.norm(x, axis=-1, keepdims=True)
