"""Gromov's δ: how far a finite metric space is from being a tree."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from hyperjax.manifolds._elementary import safe_sqrt
from hyperjax.manifolds._operation import operation
from hyperjax.manifolds._pairwise import pairwise_square
from hyperjax.primitives import PLAIN

Distances = Float[Array, "*#batch n n"]


class Estimate(NamedTuple):
    """The mean and the standard deviation over the draws."""

    mean: float
    std: float


@operation
def delta(distances: Distances) -> Float[Array, "*#batch"]:
    """δ of a symmetric distance matrix, with point 0 as the base, in O(n³) time and O(n²) memory.

    It is the largest entry of (A ⊗ A) - A, for the Gromov products A and the max-min product ⊗.
    The δ over all base points is at most twice this.

    Args:
        distances: Of shape (..., n, n). The result is NaN if one is not finite.

    >>> print(delta([[0, 1, 2, 1], [1, 0, 1, 2], [2, 1, 0, 1], [1, 2, 1, 0]]))
    1.0
    """
    if distances.shape[-1] == 0:
        raise ValueError("delta needs at least one point")
    return jnp.vectorize(_delta, signature="(n,n)->()")(distances)


@operation
def relative_delta(distances: Distances) -> Float[Array, "*#batch"]:
    """2δ / diameter, from 0 for a tree to 1. It does not depend on the scale.

    Args:
        distances: Symmetric matrices of shape (..., n, n).

    >>> print(relative_delta([[0, 1, 2, 1], [1, 0, 1, 2], [2, 1, 0, 1], [1, 2, 1, 0]]))
    1.0
    """
    diameter = jnp.max(distances, axis=(-2, -1), initial=0)
    return 2 * delta(distances) / jnp.where(diameter == 0, 1, diameter)


def estimate_relative_delta(
    points: ArrayLike, *, seed: int = 0, sample_size: int = 1500, draws: int = 10
) -> Estimate:
    """`relative_delta` of the Euclidean distances in random samples of the rows of `points`.

    Samples are drawn without replacement. With fewer rows than `sample_size`, each holds
    all of them, and only the base point differs.

    Args:
        points: Euclidean features of shape (n, d).
        seed: The seed of the samples.
        sample_size: The number of points in a sample. The time grows with its cube.
        draws: The number of samples.

    >>> print(estimate_relative_delta([[0, 0], [0, 1], [1, 1], [1, 0]], draws=2).mean)
    0.5857...
    """
    points = np.asarray(points)
    if points.ndim != 2 or points.size == 0:
        raise ValueError(f"points must have shape (n, d) and not be empty, got {points.shape}")
    if not np.isfinite(points).all():
        raise ValueError("points must be finite")
    if sample_size < 4 or draws < 1:
        raise ValueError(f"need sample_size >= 4 and draws >= 1, got {sample_size} and {draws}")
    rng, values = np.random.default_rng(seed), []
    for _ in range(draws):
        sample = points[rng.permutation(len(points))[:sample_size]].astype(np.float64)
        # Relative δ ignores position and scale, but float32 loses digits if they are extreme.
        sample -= sample[0]
        sample /= np.abs(sample).max() or 1
        values.append(float(relative_delta(_euclidean_distances(sample))))
    return Estimate(float(np.mean(values)), float(np.std(values)))


def curvature_from_delta(delta: float) -> float:
    """c = (log(1 + √2) / δ)², which gives the ball this δ: Eq. 8 of Khrulkov et al.'s slides.

    Args:
        delta: The δ of the data, as from `delta`.

    >>> print(curvature_from_delta(0.5))
    3.1072...
    """
    return _curvature(math.log(1 + math.sqrt(2)), delta)


def curvature_from_relative_delta(relative_delta: float) -> float:
    """c = (0.144 / relative δ)², the empirical rule of Khrulkov et al.'s later work.

    Args:
        relative_delta: 2δ / diameter, as from `relative_delta`.

    >>> print(curvature_from_relative_delta(0.35))
    0.1692...
    """
    return _curvature(0.144, relative_delta)


def _curvature(at_unit_curvature: float, measured: float) -> float:
    if not measured >= 0:
        raise ValueError(f"δ must be at least 0, got {measured}")
    return (at_unit_curvature / float(measured)) ** 2 if measured else math.inf


@jax.jit
def _euclidean_distances(points: Array) -> Array:
    ones = jnp.ones_like(points[:, :1])
    return safe_sqrt(pairwise_square(points, points, ones, ones))


def _delta(distances: Array) -> Array:
    distances = (distances + distances.T) / 2
    products = (distances[:1] + distances[:, :1] - distances) / 2

    def largest_excess(row: Array) -> Array:
        return jnp.max(jnp.max(jnp.minimum(row, products), axis=1) - row)

    # Only the row that holds the largest entry is differentiated.
    if PLAIN:
        worst = jnp.argmax(lax.map(largest_excess, products))
    else:
        worst = lax.platform_dependent(
            lax.stop_gradient(products),
            cpu=functools.partial(_worst_row, block=256, terms=16),  # A block stays in cache.
            default=functools.partial(_worst_row, block=2048, terms=32),  # Few, large kernels.
        )
    largest = largest_excess(products[worst])
    return jnp.where(jnp.isfinite(products).all(), largest, jnp.nan)


def _worst_row(products: Array, block: int, terms: int) -> Array:
    """The row of the largest entry of (A ⊗ A) - A, from the blocks of its upper triangle.

    Each pass over a block takes `terms` terms of the product.
    """
    n = len(products)
    count = math.ceil(n / block)
    size = terms * math.ceil(n / count / terms)
    padded = jnp.pad(
        products, (0, count * size - n), mode="edge"
    )  # Repeated points leave δ as it is.
    panels = _ordered(lax.bitcast_convert_type(padded, f"int{8 * padded.itemsize}"))
    panels = panels.reshape(-1, terms, count, size).transpose(2, 0, 1, 3)

    def absorb(best: Array, rows: tuple[Array, Array]) -> tuple[Array, None]:
        for left, right in zip(*rows, strict=True):
            best = jnp.maximum(best, jnp.minimum(left[:, None], right[None, :]))
        return best, None

    def excess(index: tuple[Array, Array]) -> Array:
        i, j = index
        lowest = jnp.full((size, size), jnp.iinfo(panels.dtype).min, panels.dtype)
        best, _ = lax.scan(absorb, lowest, (panels[i], panels[j]))
        own = lax.dynamic_slice(padded, (i * size, j * size), (size, size))
        return jnp.max(lax.bitcast_convert_type(_ordered(best), own.dtype) - own, axis=1)

    rows, columns = jnp.triu_indices(count)
    which, offset = jnp.divmod(jnp.argmax(lax.map(excess, (rows, columns))), size)
    return jnp.minimum(rows[which] * size + offset, n - 1)


def _ordered(bits: Array) -> Array:
    """Map the bits of floats to integers in the same order, or back. Integers compare faster."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)
