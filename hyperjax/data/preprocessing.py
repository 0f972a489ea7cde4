"""From labelled images to a data set: the input's shape and scale, statistics and hashes."""

import dataclasses
import math

import numpy as np
from jaxtyping import Int

from hyperjax import ranges
from hyperjax.data import order
from hyperjax.data.dataset import Dataset, Preprocessing, Split
from hyperjax.data.images.loading import LazyImages, ResizedImages, view_all
from hyperjax.data.images.stored import StoredImages, from_array
from hyperjax.data.images.survey import Survey, survey
from hyperjax.data.sources.arrays import FeatureRows, as_features
from hyperjax.data.sources.splits import ReadOptions, StoredSplits
from hyperjax.data.splitting import hashes_of, in_seen_group, is_among
from hyperjax.errors import UserError
from hyperjax.hashing import NO_CHECKSUMS, Checksums, digest

DEFAULT_SIZE = 64  # For images of mixed sizes, or larger than `LARGEST_OWN_SIZE`.
LARGEST_OWN_SIZE = 256
SAMPLE = 1024
FEWEST_LEVELS = 16


def options_for(preprocessing: Preprocessing | None) -> ReadOptions:
    """A run's stored preprocessing decides whether arrays are read as deep pixels."""
    return ReadOptions(None if preprocessing is None else preprocessing.pixel_range is not None)


def check_inputs(preprocessing: Preprocessing, stored: StoredImages, origin: str) -> None:
    """Refuse images for a run on features, and features for a run on images."""
    if isinstance(stored, FeatureRows) != preprocessing.takes_features:
        wanted = "features" if preprocessing.takes_features else "images"
        raise UserError(f"The run takes {wanted}, which {origin} does not hold.")
    if isinstance(stored, FeatureRows):
        as_features(stored.array, origin, preprocessing.shape[-1])


def choose_preprocessing(
    stored: StoredImages,
    image_size: int | None,
    crop_fraction: float,
    fit: str,
    channels: int | None,
    given: Preprocessing | None,
) -> Preprocessing:
    """The one `given`, or one that suits these training images and as yet has no statistics.

    It also refuses the images if any is damaged.
    """
    ranges.check("data.image_size", image_size)
    ranges.check("data.crop_fraction", crop_fraction)
    ranges.check("data.fit", fit)
    if channels not in (None, 1, 3):
        raise UserError(f"Images can have 1 or 3 channels, not {channels}.")
    # Evaluation needs no training image, and a bucket's would all be copied for a sample.
    if given and (stored.is_uniform or given.takes_features):
        return given
    if isinstance(stored, FeatureRows) and not given:
        width = stored.array.shape[-1]
        return Preprocessing((1, 1, width), 1.0, (0.0,) * width, (1.0,) * width, None, True)
    found = survey(stored.sample(SAMPLE) if stored.is_uniform else stored)
    shape = *_input_size(found, image_size), channels or (3 if found.has_colour else 1)
    return given or Preprocessing(shape, crop_fraction, (), (), found.used_range, fit=fit)


def _input_size(found: Survey, wanted: int | None) -> tuple[int, int]:
    if wanted is None and found.size and max(found.size) <= LARGEST_OWN_SIZE:
        return found.size
    return wanted or DEFAULT_SIZE, wanted or DEFAULT_SIZE


def resize(source: StoredSplits, preprocessing: Preprocessing) -> dict[str, Split]:
    """Each split, with its images as the network gets them."""
    splits = {}
    for name, (stored, labels, class_names, origin, _, subjects, _) in source.items():
        check_inputs(preprocessing, stored, origin)
        stored = stored.in_eight_bits(preprocessing.pixel_range)
        images = view_all(stored, preprocessing.view)
        if name == "train" and not preprocessing.mean:
            _check_contrast(images[:: math.ceil(len(images) / SAMPLE)])
        elif name != "train" and isinstance(images, LazyImages) and stored.is_uniform:
            survey(stored)  # Otherwise a damaged image would show only once training had ended.
        splits[name] = Split(images, labels, class_names, stored, origin, subjects)
    return splits


def assemble(
    splits: tuple[Split, Split | None, Split | None],
    preprocessing: Preprocessing,
    data_hash: str,
    seed: int = 0,
    seen: Checksums = NO_CHECKSUMS,
) -> Dataset:
    """The data set of these training, validation and test images, less the test images `seen`."""
    train, validation, test = splits
    if not preprocessing.mean:
        preprocessing = _with_statistics(preprocessing, train.images, seed)
    trained = hashes_of(train)
    test = _unseen(test, seen, trained) if test and len(seen) else test
    scored = {"validation": validation, "test": test}
    overlap = {name: int(is_among(each, trained).sum()) for name, each in scored.items() if each}
    return Dataset(train, validation, test, preprocessing, data_hash, overlap)


def hash_of(source: StoredSplits) -> str:
    """The hash of a source's images and labels. Work directories store it, so it cannot change."""
    return digest(
        *(
            digest(name, split.stored.content_hash(), split.labels.astype("<i4"))
            for name, split in sorted(source.items())
        )
    )


def _unseen(test: Split, seen: Checksums, trained: Checksums) -> Split:
    """Leave out the test images that were `seen`, but for those that count as the overlap."""
    is_seen = in_seen_group(test, seen) & ~is_among(test, trained)
    if is_seen.all():
        raise UserError(
            f"The run in model.init_from was trained or validated on every image in {test.origin}."
        )
    origin = f"{test.origin}, less {is_seen.sum():,} that the initial weights have seen"
    return test.take(np.flatnonzero(~is_seen), origin) if is_seen.any() else test


def _with_statistics(
    preprocessing: Preprocessing, images: ResizedImages, seed: int
) -> Preprocessing:
    if isinstance(images, LazyImages):
        images = images[order.generator(seed, order.STATISTICS).permutation(len(images))[:SAMPLE]]
    frequencies = _histogram(images) / np.prod(images.shape[:3])
    levels = np.arange(256) / 255
    mean = frequencies @ levels
    std = np.sqrt((frequencies * (levels - mean[:, None]) ** 2).sum(axis=1))
    # Rounded, so that hosts and machines agree to the last bit.
    mean, std = mean.round(6), std.round(6)
    std[std == 0] = 1
    return dataclasses.replace(preprocessing, mean=mean.tolist(), std=std.tolist())


def _histogram(images: np.ndarray) -> Int[np.ndarray, "channels 256"]:
    """Pillow counts several times faster than NumPy, and makes no float copy."""
    rows = images.reshape(len(images), -1, images.shape[-1])
    counts = [from_array(rows[i : i + 256]).histogram() for i in range(0, len(rows), 256)]
    return np.sum(counts, axis=0).reshape(-1, 256)


def _check_contrast(images: np.ndarray) -> None:
    below = _histogram(images).cumsum(axis=1) / np.prod(images.shape[:3])
    darkest, brightest = (below > 1e-4).argmax(axis=1), (below > 1 - 1e-4).argmax(axis=1)
    if (brightest - darkest).max() < FEWEST_LEVELS:
        raise UserError(
            f"The training images come out nearly constant, from {darkest.min()} to "
            f"{brightest.max()} of 255. Transparency is shown on white, which hides white ink, "
            "and deep colour files keep only their top 8 bits. Save them as opaque 8-bit images."
        )
