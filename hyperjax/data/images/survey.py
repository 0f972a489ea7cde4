"""One look at every image of a collection: its size, colour, depth and hash, and any damage."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image

from hyperjax.cache import cached
from hyperjax.data.images.decoding import PixelRange, is_deep, nominal_peak, opaque_values
from hyperjax.data.images.stored import ArrayImages, Selection, StoredImages
from hyperjax.hashing import Checksums, checksum, digest
from hyperjax.threads import in_threads

_QUANTILES = 0, 0.005, 0.995, 1
_STRAY = 4  # A few pixels are left out of the range if they would make it this many times wider.


class Survey(NamedTuple):
    """What the images of a collection have in common.

    Attributes:
        size: The height and width, if all images have the same.
        has_colour: Whether any image is in colour.
        used_range: The values of the images with more than 8 bits, if there are any.
    """

    size: tuple[int, int] | None
    has_colour: bool
    used_range: PixelRange | None = None


def survey(stored: StoredImages) -> Survey:
    """Raises if any image is damaged. For files, the result is kept until one changes."""
    if isinstance(stored, ArrayImages):
        array = stored.array
        _, height, width, channels = array.shape
        if array.dtype == np.uint8:
            return Survey((height, width), channels > 2)
        return Survey((height, width), channels > 2, _range(np.stack(list(map(_quantiles, array)))))
    rows, _ = _described(stored)
    height, width = map(int, rows[0, :2])
    size = (height, width) if (rows[:, :2] == rows[0, :2]).all() else None
    has_colour = bool(rows[:, 2].any())
    if not len(deep := rows[rows[:, 3] > 0]):
        return Survey(size, has_colour)
    return Survey(size, has_colour, _range(deep[:, 4:]))


def pixel_hashes(stored: StoredImages) -> Checksums:
    """A hash of each image's own pixels, which is the same in an array and in a lossless file."""
    if isinstance(stored, Selection) and stored.pixel_range is None:
        return pixel_hashes(stored.source)[stored.indices]
    if not isinstance(stored, ArrayImages):
        return _described(stored)[1]
    hashes, array = stored.checksums.copy(), stored.array
    if array.dtype == np.uint8 and array.shape[-1] > 1:  # Some may be grey, or transparent.
        middle = array[:, array.shape[1] // 2]
        differs = (middle[..., :3] == middle[..., :1]).all((1, 2)) | (array.shape[-1] != 3)
        hashes[differs] = [_hash(stored.read(index)) for index in np.flatnonzero(differs).tolist()]
    return hashes


def _hash(image: Image.Image) -> int:
    """A grey image has one hash, whether it is stored in one channel or in three."""
    if image.mode == "RGB" and all(len(set(colour)) == 1 for colour in _some_pixels(image)):
        pixels = np.asarray(image)
        image = image.getchannel(0) if (pixels == pixels[..., :1]).all() else image
    return checksum(image.tobytes())


def _some_pixels(image: Image.Image) -> list:
    return [image.getpixel((image.width * k // 4, image.height * k // 4)) for k in range(4)]


def _described(stored: StoredImages) -> tuple[np.ndarray, ...]:
    """A row for each image, and its pixel hash.

    A row has the height, width and colour, and for a deep image its white level and quantiles.
    """

    def compute() -> tuple[np.ndarray, np.ndarray]:
        rows = np.zeros((len(stored), 4 + len(_QUANTILES)), np.float32)

        def describe(index: int) -> int:
            image = stored.read(index)
            rows[index, :3] = image.height, image.width, image.mode == "RGB"
            if is_deep(image) and len(values := opaque_values(image)):
                rows[index, 3:] = nominal_peak(image), *_quantiles(values)
            return _hash(image)

        stored.fetch()
        return rows, np.array(
            in_threads(describe, range(len(stored)), "Checking images"), np.uint64
        )

    return cached(digest("described", stored.cache_key), compute) if stored.cache_key else compute()


def _quantiles(values: np.ndarray) -> np.ndarray:
    return np.quantile(values, _QUANTILES, method="nearest").astype(np.float64)


def _range(quantiles: Float[np.ndarray, "n 4"]) -> PixelRange:
    """The range of all values, unless a few hot pixels would squeeze the rest into few levels."""
    lowest, low = quantiles[:, :2].min(0).tolist()
    high, highest = quantiles[:, 2:].max(0).tolist()
    if 0 < _STRAY * (high - low) < highest - lowest:
        return low, high
    return (lowest, highest) if lowest < highest else (min(lowest, 0), max(highest, 1))
