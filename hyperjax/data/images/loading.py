"""From stored pictures to arrays: all at once if they fit on a device, otherwise on demand."""

from dataclasses import dataclass

import numpy as np
import PIL
from jaxtyping import Float, Int, UInt8

from hyperjax.data.images.cache import cached
from hyperjax.data.images.pictures import ArrayPictures, Pictures
from hyperjax.data.images.threads import in_threads
from hyperjax.data.images.views import View
from hyperjax.hashing import digest

RESIDENT_BYTES = 2**31
CACHE_VERSION = 2  # Raise it when the same file and view would give other pixels.


class Prepared(np.ndarray):
    """Images that have been scaled and cropped, marked so that a run does not crop them again."""


def resident_pixels(count: int, channels: int) -> int:
    """The most pixels that each of `count` images may have, if all are to stay on a device."""
    return RESIDENT_BYTES // (count * channels)


def fits_on_device(count: int, shape: tuple[int, ...]) -> bool:
    return shape[0] * shape[1] <= resident_pixels(count, shape[2])


def _decode(pictures: Pictures, view: View, title: str | None = None) -> tuple[np.ndarray, ...]:
    images = np.empty((len(pictures), *view.shape), np.uint8)
    aspects = np.empty(len(pictures), np.float32)

    def work(index: int) -> None:
        image = pictures.read(index, view.at_least)
        images[index], aspects[index] = view(image), image.width / image.height

    pictures.fetch()
    in_threads(work, len(pictures), title)
    return images, aspects


def decode_all(
    pictures: Pictures, view: View
) -> tuple[UInt8[np.ndarray, "n h w c"], Float[np.ndarray, " n"]]:
    """Every picture through `view`, and its original width over height. Cached on disk."""
    height, width, _ = view.shape
    if _is_unchanged(pictures, view):
        assert isinstance(pictures, ArrayPictures)
        return pictures.array, np.full(len(pictures), width / height, np.float32)
    if pictures.state is None:
        images, aspects = _decode(pictures, view, "Resizing images")
    else:
        key = digest(CACHE_VERSION, PIL.__version__, pictures.state, view)
        images, aspects = cached(key, lambda: _decode(pictures, view, "Decoding images"))
    return images.view(Prepared), aspects


def _is_unchanged(pictures: Pictures, view: View) -> bool:
    height, width, _ = view.shape
    return (
        isinstance(pictures, ArrayPictures)
        and pictures.array.shape[1:] == view.shape
        and view.box(width, height) == (0, 0, width, height)
    )


@dataclass(frozen=True)
class LazyImages:
    """Stands in for a uint8 array (n, h, w, c) too large to hold: indexing decodes, in threads."""

    pictures: Pictures
    view: View
    dtype = np.dtype(np.uint8)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.view.shape

    def __len__(self) -> int:
        return len(self.pictures)

    def decode(self, index: int) -> UInt8[np.ndarray, "h w c"]:
        """One image, in the calling thread."""
        return self.view(self.pictures.read(index, self.view.at_least))

    def __getitem__(
        self, index: int | slice | Int[np.ndarray, "..."]
    ) -> UInt8[np.ndarray, "... h w c"]:
        rows = np.arange(len(self))[index]
        images, _ = _decode(self.pictures.take(rows.ravel()), self.view)
        return images.reshape(*rows.shape, *self.view.shape).view(Prepared)


Images = np.ndarray | LazyImages


def view_all(pictures: Pictures, view: View) -> Images:
    """The pictures through `view`: an array if that is small enough, otherwise lazy."""
    if fits_on_device(len(pictures), view.shape) or _is_unchanged(pictures, view):
        return decode_all(pictures, view)[0]
    return LazyImages(pictures, view)
