"""Which examples each step and each host gets."""

import functools

import jax
import numpy as np
from jaxtyping import Bool, Int

# Separate streams of random numbers under one seed.
EPOCHS, TEST, VALIDATION, STATISTICS, CROPS, FLIPS = range(6)


def generator(seed: int, stream: int, index: int = 0) -> np.random.RandomState:
    """A generator that, unlike `default_rng`, draws the same numbers in every NumPy release."""
    return np.random.RandomState(np.random.PCG64([seed % 2**64, stream, index]))


@functools.lru_cache(maxsize=2)
def _permutation(count: int, seed: int, epoch: int) -> Int[np.ndarray, " count"]:
    return generator(seed, EPOCHS, epoch).permutation(np.arange(count, dtype=np.int32))


def stream_places(step: int, batch_size: int, positions: np.ndarray) -> Int[np.ndarray, " n"]:
    """How many examples came before those at `positions` in this step's global batch."""
    return step * batch_size + positions.astype(np.int64)


def examples_at(places: Int[np.ndarray, " n"], count: int, seed: int) -> Int[np.ndarray, " n"]:
    """The examples at `places` in an endless stream: one permutation of `count` an epoch."""
    epochs, offsets = np.divmod(places, count)
    indices = np.empty(len(places), np.int32)
    for epoch in np.unique(epochs).tolist():
        indices[epochs == epoch] = _permutation(count, seed, epoch)[offsets[epochs == epoch]]
    return indices


@functools.lru_cache(maxsize=1)
def _first_flips(count: int, seed: int) -> Bool[np.ndarray, " count"]:
    return generator(seed, FLIPS).random_sample(count) < 0.5


def flips_at(places: Int[np.ndarray, " n"], count: int, seed: int) -> Bool[np.ndarray, " n"]:
    """Which examples at `places` to mirror, so that each is mirrored in every other epoch."""
    return _first_flips(count, seed)[examples_at(places, count, seed)] ^ (places // count % 2 == 1)


def host_positions(batch_size: int) -> Int[np.ndarray, " shard"]:
    """The positions in the global batch that this host supplies."""
    positions = np.arange(batch_size, dtype=np.int32)
    return positions.reshape(jax.process_count(), -1)[jax.process_index()]
