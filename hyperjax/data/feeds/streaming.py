"""Batches decoded by Grain's worker processes, for data too large to keep on a device."""

import contextlib
import itertools
import logging
import math
import multiprocessing
import os
import shutil
import signal
import sys
import threading
from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int, PRNGKeyArray, PyTree, UInt8
from PIL import Image

from hyperjax.data import order
from hyperjax.data.dataset import Split
from hyperjax.data.feeds.augmentation import CROP_DRAWS, Augmentation, crop_box
from hyperjax.data.feeds.feed import Batch, Feed, make_batch
from hyperjax.data.images.loading import ResizedImages
from hyperjax.data.images.stored import StoredImages
from hyperjax.data.images.views import Shape, resample
from hyperjax.errors import UserError
from hyperjax.threads import available_cores

MOST_WORKERS = 32
# Workers decode pieces of a batch, so that their memory does not grow with the batch.
PIECE = 32
STAND_INS = 3  # other images to try for an unreadable one, before the run is stopped

logger = logging.getLogger(__name__)


def streamed_feed(
    split: Split, augmentation: Augmentation, batch_size: int, seed: int, workers: int | None
) -> Feed:
    """The examples of a resident feed, in the same order, read by each host for itself."""
    height, width, channels = split.images.shape[1:]
    shape = height, width, channels
    positions = order.host_positions(batch_size)
    pieces = np.array_split(positions, math.ceil(len(positions) / PIECE))
    images = RandomCrops(split.stored, shape, seed) if augmentation.resized_crop else split.images
    if isinstance(images, np.ndarray) or split.stored.cache_key is None:
        workers = 0  # Each worker would need its own copy of images that are in memory.
    elif workers is None:
        workers = min(available_cores() - 1, MOST_WORKERS)
    split.stored.fetch()
    reader = _Reader(images, len(split.labels), seed, batch_size, pieces)

    def inputs(first_step: int) -> Generator[PyTree, None, None]:
        with contextlib.closing(_start(reader, first_step, workers, math.prod(shape))) as stream:
            for step in itertools.count(first_step):
                decoded = (next(stream) for _ in pieces)
                pixels, indices = map(np.concatenate, zip(*decoded, strict=True))
                mirrored = None
                if augmentation.alternate_flips:
                    places = order.stream_places(step, batch_size, positions)
                    mirrored = order.flips_at(places, len(split.labels), seed)
                yield pixels, split.labels[indices], positions, mirrored

    def batch(resident: PyTree, inputs: PyTree, key: PRNGKeyArray) -> Batch:
        rows, labels, positions, mirrored = inputs
        rest = replace(augmentation, resized_crop=False)
        pixels = rows.reshape(-1, *shape)
        return make_batch(pixels, None, labels, positions, key, rest, shape, mirrored)

    return Feed((), inputs, batch, streams=True)


@dataclass(frozen=True)
class RandomCrops:
    """Random resized crops at full resolution, each decided by its place in the stream."""

    stored: StoredImages
    shape: Shape
    seed: int

    def crop(self, index: int, place: int) -> UInt8[np.ndarray, "h w c"]:
        # The smallest crop has about a quarter of the image's side.
        image = self.stored.read(index, at_least=4 * max(self.shape[:2]))
        draws = order.generator(self.seed, order.CROPS, place).random_sample(CROP_DRAWS)
        left, top, width, height = crop_box(draws, image.width / image.height, np)
        box = np.minimum([left, top, left + width, top + height], 1) * (image.size * 2)
        # Bilinear, as the crops on a device are.
        return resample(image, tuple(box), self.shape, Image.Resampling.BILINEAR)


@dataclass(frozen=True)
class _Reader:
    """What a worker does: from the number of a piece to its pixels, as rows, and its indices."""

    images: ResizedImages | RandomCrops
    count: int
    seed: int
    batch_size: int
    pieces: list[Int[np.ndarray, " _"]]

    def __call__(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        step, piece = divmod(number, len(self.pieces))
        places = order.stream_places(step, self.batch_size, self.pieces[piece])
        indices = order.examples_at(places, self.count, self.seed)
        if isinstance(self.images, np.ndarray):
            return self.images[indices].reshape(len(indices), -1), indices
        pixels, read = zip(*map(self._read, indices.tolist(), places.tolist()), strict=True)
        return np.stack(pixels).reshape(len(indices), -1), np.array(read, np.int32)

    def _read(self, index: int, place: int, stand_ins: int = STAND_INS) -> tuple[np.ndarray, int]:
        """Read an image, or the next if its file was damaged after the run checked it."""
        assert not isinstance(self.images, np.ndarray)
        try:
            if isinstance(self.images, RandomCrops):
                return self.images.crop(index, place), index
            return self.images.decode(index), index
        except UserError as error:
            if not stand_ins:
                raise
            logger.warning("%s Another image takes its place; restore it before resuming.", error)
            return self._read((index + 1) % self.count, place, stand_ins - 1)


def _start(reader: _Reader, first_step: int, workers: int, image_bytes: int) -> Any:
    import grain

    # Two threads a worker, so that one decodes while the other waits for its file.
    threads = 2 if workers else min(available_cores(), 8)
    dataset = (
        grain.MapDataset.range(first_step * len(reader.pieces), sys.maxsize)
        .map(reader)
        .to_iter_dataset(grain.ReadOptions(threads, prefetch_buffer_size=threads))
    )
    if workers:
        ahead = math.ceil(len(reader.pieces) / workers)
        # Grain holds `ahead` pieces on each side of a worker's queue, and a few in passing.
        if not _fits_in_shared_memory(workers * (2 * ahead + 4) * PIECE * image_bytes):
            through_pipes = grain.experimental.DatasetOptions(min_shm_size=sys.maxsize)
            dataset = grain.experimental.WithOptionsIterDataset(dataset, through_pipes)
        options = grain.MultiprocessingOptions(workers, per_worker_buffer_size=ahead)
        dataset = dataset.mp_prefetch(options, worker_init_fn=_follow_parent)
    return iter(dataset)


def _fits_in_shared_memory(size: int) -> bool:
    """A container has 64 MB of shared memory by default, and kills a worker that needs more."""
    return not Path("/dev/shm").exists() or shutil.disk_usage("/dev/shm").free > 2 * size


def _follow_parent(worker: int, workers: int) -> None:
    """Live exactly as long as the training process.

    Ctrl-C and schedulers signal every process, but training needs batches until it has saved.
    After `kill -9`, on the other hand, nobody is left to stop the workers.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
