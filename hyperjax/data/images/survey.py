"""One look at every image of a collection: its size, colour and depth, and any damage."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hyperjax.data.images.cache import cached
from hyperjax.data.images.decoding import PixelRange, is_deep, nominal_peak, opaque_values
from hyperjax.data.images.pictures import ArrayPictures, Pictures
from hyperjax.data.images.threads import in_threads
from hyperjax.hashing import digest

_QUANTILES = 0, 0.005, 0.995, 1
_STRAY = 4  # how many times wider a few pixels must make the range, to be left out of it


class Survey(NamedTuple):
    """What the images of a collection have in common.

    Attributes:
        size: The height and width, if all images have the same.
        has_colour: Whether any has.
        used_range: The values that the deep images take, if there are any.
        nominal_range: What a viewer would scale them by, if it is the same for all.
    """

    size: tuple[int, int] | None
    has_colour: bool
    used_range: PixelRange | None = None
    nominal_range: PixelRange | None = None


def survey(pictures: Pictures) -> Survey:
    """Raises if any image is damaged. For files, the result is kept until one changes."""
    if isinstance(pictures, ArrayPictures):
        array = pictures.array
        _, height, width, channels = array.shape
        if array.dtype == np.uint8:
            return Survey((height, width), channels > 2)
        return Survey((height, width), channels > 2, _range(np.stack(list(map(_spread, array)))))
    (rows,) = cached(digest("survey", pictures.state), lambda: (_describe(pictures),))
    height, width = map(int, rows[0, :2])
    size = (height, width) if (rows[:, :2] == rows[0, :2]).all() else None
    has_colour = bool(rows[:, 2].any())
    if not len(deep := rows[rows[:, 3] > 0]):
        return Survey(size, has_colour)
    peaks = np.unique(deep[:, 3]).tolist()
    return Survey(size, has_colour, _range(deep[:, 4:]), (0, peaks[0]) if len(peaks) == 1 else None)


def _describe(pictures: Pictures) -> Float[np.ndarray, "n 8"]:
    """Each image's height, width and colour; and if it is deep, its nominal peak and spread."""
    rows = np.zeros((len(pictures), 4 + len(_QUANTILES)), np.float32)

    def describe(index: int) -> None:
        image = pictures.read(index, at_least=1)
        rows[index, :3] = *image.info["full_size"][::-1], image.mode == "RGB"
        if is_deep(image) and len(values := opaque_values(image)):
            rows[index, 3:] = nominal_peak(image), *_spread(values)

    pictures.fetch()
    in_threads(describe, len(pictures), "Checking images")
    return rows


def _spread(values: np.ndarray) -> np.ndarray:
    return np.quantile(values, _QUANTILES, method="nearest").astype(np.float64)


def _range(spreads: Float[np.ndarray, "n 4"]) -> PixelRange:
    """All the values, unless a few hot pixels would leave the others only some grey levels."""
    lowest, low = spreads[:, :2].min(0).tolist()
    high, highest = spreads[:, 2:].max(0).tolist()
    if 0 < _STRAY * (high - low) < highest - lowest:
        return low, high
    return (lowest, highest) if lowest < highest else (min(lowest, 0), max(highest, 1))
