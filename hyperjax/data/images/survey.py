"""One look at every image of a collection: its size, colour and depth, and any damage."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hyperjax.cache import cached
from hyperjax.data.images.decoding import PixelRange, is_deep, nominal_peak, opaque_values
from hyperjax.data.images.stored import ArrayImages, StoredImages
from hyperjax.hashing import digest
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
    (rows,) = cached(digest("survey", stored.cache_key), lambda: (_describe(stored),))
    height, width = map(int, rows[0, :2])
    size = (height, width) if (rows[:, :2] == rows[0, :2]).all() else None
    has_colour = bool(rows[:, 2].any())
    if not len(deep := rows[rows[:, 3] > 0]):
        return Survey(size, has_colour)
    return Survey(size, has_colour, _range(deep[:, 4:]))


def _describe(stored: StoredImages) -> Float[np.ndarray, "n 8"]:
    """Each image's height, width and colour; and if it is deep, its white level and quantiles."""
    rows = np.zeros((len(stored), 4 + len(_QUANTILES)), np.float32)

    def describe(index: int) -> None:
        image = stored.read(index, at_least=1)
        rows[index, :3] = *image.info["full_size"][::-1], image.mode == "RGB"
        if is_deep(image) and len(values := opaque_values(image)):
            rows[index, 3:] = nominal_peak(image), *_quantiles(values)

    stored.fetch()
    in_threads(describe, range(len(stored)), "Checking images")
    return rows


def _quantiles(values: np.ndarray) -> np.ndarray:
    return np.quantile(values, _QUANTILES, method="nearest").astype(np.float64)


def _range(quantiles: Float[np.ndarray, "n 4"]) -> PixelRange:
    """The range of all values, unless a few hot pixels would squeeze the rest into few levels."""
    lowest, low = quantiles[:, :2].min(0).tolist()
    high, highest = quantiles[:, 2:].max(0).tolist()
    if 0 < _STRAY * (high - low) < highest - lowest:
        return low, high
    return (lowest, highest) if lowest < highest else (min(lowest, 0), max(highest, 1))
