"""Few-shot episodes: some classes, and some different images of each."""

import functools
import itertools
import math
from collections.abc import Generator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, PyTree

from hyperjax.data.dataset import Split
from hyperjax.data.feeds.augmentation import Augmentation
from hyperjax.data.feeds.feed import Batch, Feed, keep_on_device, stored_shape
from hyperjax.data.images.loading import fits_on_device, resident_pixels
from hyperjax.data.order import host_positions
from hyperjax.data.sources.splits import listed
from hyperjax.errors import UserError


def episode_feed(
    split: Split, augmentation: Augmentation, *, way: int, shot: int, queries: int
) -> Feed:
    """One episode a step, drawn on the device from the step's key.

    The global batch reshapes to (way, shot + queries), each class's support first. It is then
    padded to a multiple of the number of devices, and `Batch.mask` marks the padding.
    """
    members = _members(split, way, shot, queries)
    count, shape = len(split.labels), split.images.shape[1:]
    if not fits_on_device(count, shape):
        raise UserError(
            f"Episodes are drawn on the device, and {count} images of {shape[0]} x {shape[1]} "
            "pixels exceed the 2 GiB kept there. Lower data.image_size."
        )
    height, width, channels = stored_shape(split, augmentation)
    scale = min(math.sqrt(resident_pixels(count, channels) / (height * width)), 1)
    stored = int(height * scale), int(width * scale), channels
    images, select = keep_on_device(split, augmentation, stored)
    size = way * (shot + queries)
    padding = -size % jax.device_count()

    def inputs(first_step: int) -> Generator[PyTree, None, None]:
        yield from itertools.repeat(host_positions(size + padding))

    def batch(resident: PyTree, positions: PyTree, key: PRNGKeyArray) -> Batch:
        images, members = resident
        episode_key, example_key = jax.random.split(key)
        episode = _draw(episode_key, members, way, shot + queries).ravel()
        examples = select(images, episode[positions % size], positions, example_key)
        return examples._replace(mask=positions < size if padding else None)

    return Feed((images, members), inputs, batch)


def draw_episodes(
    split: Split, *, way: int, shot: int, queries: int, episodes: int, seed: int
) -> Int[np.ndarray, "episodes way shot_and_queries"]:
    """Indices into `split.images`, with each class's support first."""
    if not 1 <= episodes <= 1_000_000:
        raise UserError(
            f"The number of episodes must be 1 or more, and at most 1,000,000, not {episodes}."
        )
    members = _members(split, way, shot, queries)
    return np.asarray(_draw_many(jax.random.key(seed), members, way, shot + queries, episodes))


class _Members(NamedTuple):
    """The images of class k are `indices[starts[k] : starts[k] + counts[k]]`."""

    indices: Int[np.ndarray | Array, " n"]
    starts: Int[np.ndarray | Array, " classes"]
    counts: Int[np.ndarray | Array, " classes"]


def _members(split: Split, way: int, shot: int, queries: int) -> _Members:
    """Group the images by class, and check that they suffice for an episode."""
    if way < 2 or shot < 1 or queries < 1:
        raise UserError(
            "An episode needs a way of 2 or more, and fewshot.shot and fewshot.queries of 1 or "
            f"more, not {way}, {shot} and {queries}."
        )
    names = split.class_names
    if way > len(names):
        raise UserError(
            f"A {way}-way episode needs {way} classes, and this split has {len(names)}: "
            f"{listed(names, 3)}. Lower fewshot.way or fewshot.train_way."
        )
    counts = np.bincount(split.labels, minlength=len(names))
    if len(small := np.flatnonzero(counts < shot + queries)):
        raise UserError(
            f"fewshot.shot + fewshot.queries is {shot} + {queries}, but these classes have fewer "
            f"images, as few as {counts.min()}: {listed(names[label] for label in small)}."
        )
    arrays = np.argsort(split.labels, kind="stable"), np.cumsum(counts) - counts, counts
    return _Members(*(array.astype(np.int32) for array in arrays))


def _distinct(key: PRNGKeyArray, limits: Int[Array, "*batch"], k: int) -> Int[Array, "*batch k"]:
    """For each limit, k different numbers below it, every ordered choice equally likely.

    The i-th draw is a rank among the numbers not yet taken (a Lehmer code). Turning ranks into
    numbers costs k², however large the limit, whereas a shuffle would sort the whole range.
    """
    places = jnp.arange(k, dtype=jnp.int32).reshape(*[1] * limits.ndim, k)
    bits = jax.random.bits(key, (*limits.shape, k), jnp.uint32)
    ranks = (bits >> 1).astype(jnp.int32) % (limits[..., None] - places)

    def skip_taken(done: Array, ranks: Array) -> Array:
        i = k - 1 - done
        return jnp.where((places > i) & (ranks >= ranks[..., i, None]), ranks + 1, ranks)

    return jax.lax.fori_loop(1, k, skip_taken, ranks)


def _draw(key: PRNGKeyArray, members: _Members, way: int, size: int) -> Int[Array, "way size"]:
    indices, starts, counts = map(jnp.asarray, members)
    class_key, image_key = jax.random.split(key)
    classes = _distinct(class_key, jnp.int32(len(counts)), way)
    return indices[starts[classes, None] + _distinct(image_key, counts[classes], size)]


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _draw_many(key: PRNGKeyArray, members: _Members, way: int, size: int, episodes: int) -> Array:
    return jax.vmap(lambda key: _draw(key, members, way, size))(jax.random.split(key, episodes))
