"""Batches for classification."""

import itertools
from collections.abc import Generator

import jax
from jaxtyping import PRNGKeyArray, PyTree

from hyperjax import ranges
from hyperjax.data.dataset import Split
from hyperjax.data.feeds.augmentation import Augmentation
from hyperjax.data.feeds.feed import Batch, Feed, keep_on_device, stored_shape
from hyperjax.data.feeds.streaming import streamed_feed
from hyperjax.data.images.loading import fits_on_device
from hyperjax.data.order import examples_at, flips_at, host_positions, stream_places
from hyperjax.errors import UserError


def batch_feed(
    split: Split,
    augmentation: Augmentation,
    *,
    batch_size: int,
    seed: int,
    workers: int | None = None,
) -> Feed:
    """Endless shuffled batches, in which every example comes once an epoch.

    Up to 2 GiB of images stay on the device. More are streamed from `workers` processes on each
    host: None is one for each core but one, up to 32, and 0 decodes in this process.
    """
    check_batch_size(batch_size, augmentation)
    ranges.check("data.workers", workers)
    count, stored = len(split.labels), stored_shape(split, augmentation)
    if not fits_on_device(count * split.images.dtype.itemsize, stored):
        return streamed_feed(split, augmentation, batch_size, seed, workers)
    resident, select = keep_on_device(split, augmentation, stored)
    positions = host_positions(batch_size)

    def inputs(first_step: int) -> Generator[PyTree, None, None]:
        for step in itertools.count(first_step):
            places = stream_places(step, batch_size, positions)
            mirrored = flips_at(places, count, seed) if augmentation.alternate_flips else None
            yield examples_at(places, count, seed), positions, mirrored

    def batch(resident: PyTree, inputs: PyTree, key: PRNGKeyArray) -> Batch:
        indices, positions, mirrored = inputs
        return select(resident, indices, positions, key, mirrored)

    return Feed(resident, inputs, batch)


def check_batch_size(batch_size: int, augmentation: Augmentation) -> None:
    ranges.check("train.batch_size", batch_size)
    devices = jax.device_count()
    if batch_size % devices:
        raise UserError(
            f"train.batch_size is {batch_size}, which does not divide over {devices} devices"
        )
    if augmentation.cutmix and batch_size // devices % 2:
        raise UserError(
            "augment.cutmix pairs the images of a device, so train.batch_size must be a multiple "
            f"of {2 * devices}, not {batch_size}."
        )
