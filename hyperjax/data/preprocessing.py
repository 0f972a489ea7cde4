"""From labelled pictures to a data set: the input's shape and scale, statistics and hashes."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from hyperjax import ranges
from hyperjax.data import order
from hyperjax.data.dataset import Dataset, Preprocessing, Split
from hyperjax.data.images.decoding import PixelRange
from hyperjax.data.images.loading import Images, LazyImages, view_all
from hyperjax.data.images.pictures import Pictures, from_array
from hyperjax.data.images.survey import Survey, survey
from hyperjax.data.images.views import CentreCrop
from hyperjax.data.sources.arrays import FeatureRows, as_features
from hyperjax.data.sources.examples import Parts, Reading
from hyperjax.data.splitting import is_among, marks_of
from hyperjax.errors import UserError
from hyperjax.hashing import Checksums, digest

DEFAULT_SIZE = 64  # For images of mixed sizes, or larger than `LARGEST_OWN_SIZE`.
LARGEST_OWN_SIZE = 256
SAMPLE = 1024
FEWEST_LEVELS = 16


class Earlier(NamedTuple):
    """What a run that has begun, or that starts from another's weights, must keep in its data.

    Attributes:
        preprocessing: It replaces what the data would suggest.
        format_1: The run began in that format, whose release read and split data otherwise.
        seen: The marks of images that shaped the initial weights, and so cannot test them.
    """

    preprocessing: Preprocessing
    format_1: bool = False
    seen: Checksums | None = None


def reading_for(earlier: Earlier | None) -> Reading:
    if earlier is None:
        return Reading()
    return Reading(earlier.preprocessing.pixel_range is not None, format_1=earlier.format_1)


class Framing(NamedTuple):
    """All of the preprocessing but the statistics, which depend on it."""

    view: CentreCrop
    pixel_range: PixelRange | None
    takes_features: bool = False

    @classmethod
    def of(cls, preprocessing: Preprocessing) -> "Framing":
        return cls(preprocessing.view, preprocessing.pixel_range, preprocessing.takes_features)

    def check(self, pictures: Pictures, origin: str) -> None:
        """Images and features cannot stand in for each other."""
        if isinstance(pictures, FeatureRows) != self.takes_features:
            wanted = "features" if self.takes_features else "images"
            raise UserError(f"The run takes {wanted}, which {origin} does not hold.")
        if isinstance(pictures, FeatureRows):
            as_features(pictures.array, origin, self.view.shape[-1])


def choose_framing(
    pictures: Pictures,
    image_size: int | None,
    crop_fraction: float,
    channels: int | None,
    earlier: Earlier | None,
) -> Framing:
    """Take from the training pictures whatever is None, and refuse them if any is damaged."""
    ranges.check("data.image_size", image_size)
    ranges.check("data.crop_fraction", crop_fraction)
    if channels not in (None, 1, 3):
        raise UserError(f"Images can have 1 or 3 channels, not {channels}.")
    if isinstance(pictures, FeatureRows) and earlier is None:
        return Framing(CentreCrop((1, 1, pictures.array.shape[-1])), None, takes_features=True)
    # Evaluation needs no training image, and a bucket's would all be copied for a sample.
    if (
        earlier
        and not earlier.format_1
        and (pictures.is_prepared or earlier.preprocessing.takes_features)
    ):
        return Framing.of(earlier.preprocessing)
    found = survey(pictures.sample(SAMPLE) if pictures.is_prepared else pictures)
    if earlier is not None:
        stored = earlier.preprocessing
        return Framing(stored.view, found.nominal_range if earlier.format_1 else stored.pixel_range)
    shape = *_input_size(found, image_size), channels or (3 if found.has_colour else 1)
    return Framing(CentreCrop(shape, crop_fraction), found.used_range)


def _input_size(found: Survey, wanted: int | None) -> tuple[int, int]:
    if wanted is None and found.size and max(found.size) <= LARGEST_OWN_SIZE:
        return found.size
    return wanted or DEFAULT_SIZE, wanted or DEFAULT_SIZE


def to_splits(parts: Parts, framing: Framing, earlier: Earlier | None = None) -> dict[str, Split]:
    splits = {}
    for part, (stored, labels, class_names, origin, _) in parts.items():
        framing.check(stored, origin)
        pictures = stored.in_eight_bits(framing.pixel_range)
        images = view_all(pictures, framing.view)
        if part == "train" and earlier is None and not framing.takes_features:
            _check_contrast(images[:: math.ceil(len(images) / SAMPLE)])
        elif part != "train" and isinstance(images, LazyImages) and pictures.state:
            survey(pictures)  # or a damaged image would come to light only once training had ended
        splits[part] = Split(images, labels, class_names, pictures, origin)
    return splits


def assemble(
    parts: Parts,
    splits: tuple[Split, Split | None, Split],
    framing: Framing,
    earlier: Earlier | None,
    seed: int = 0,
) -> Dataset:
    """The data set of these training, validation and test splits, which were made of `parts`."""
    train, validation, test = splits
    preprocessing = earlier.preprocessing if earlier else _measure(train.images, framing, seed)
    trained = marks_of(train)
    if earlier and earlier.seen is not None:
        test = _unseen(test, earlier.seen, trained)
    scored = {"validation": validation, "test": test}
    overlap = {part: int(is_among(each, trained).sum()) for part, each in scored.items() if each}
    fingerprint = _digest(parts, lambda pictures: pictures.fingerprint())
    contents = _digest(parts, lambda pictures: pictures.checksums)
    return Dataset(train, validation, test, preprocessing, fingerprint, contents, overlap)


def _unseen(test: Split, seen: Checksums, trained: Checksums) -> Split:
    """Copies of this data's own training images stay, since they are counted as its overlap."""
    is_seen = is_among(test, seen) & ~is_among(test, trained)
    if is_seen.all():
        raise UserError(
            f"The run in model.init_from was trained or validated on every image in {test.origin}."
        )
    origin = f"{test.origin}, less {is_seen.sum():,} that the initial weights have seen"
    return test.take(np.flatnonzero(~is_seen), origin) if is_seen.any() else test


def _measure(images: Images, framing: Framing, seed: int) -> Preprocessing:
    if framing.takes_features:
        width = framing.view.shape[-1]
        return Preprocessing((1, 1, width), 1.0, (0.0,) * width, (1.0,) * width, None, True)
    if isinstance(images, LazyImages):
        images = images[order.generator(seed, order.STATISTICS).permutation(len(images))[:SAMPLE]]
    shares = _histogram(images) / np.prod(images.shape[:3])
    levels = np.arange(256) / 255
    mean = shares @ levels
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    # Rounded, so that hosts and machines agree to the last bit.
    mean, std = mean.round(6), std.round(6)
    std[std == 0] = 1
    view, statistics = framing.view, (tuple(mean.tolist()), tuple(std.tolist()))
    return Preprocessing(view.shape, view.fraction, *statistics, framing.pixel_range)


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


def _digest(parts: Parts, of_pictures: Callable[[Pictures], object]) -> str:
    return digest(
        *(
            digest(part, of_pictures(examples.pictures), examples.labels.astype("<i4"))
            for part, examples in sorted(parts.items())
        )
    )
