"""From stored images to arrays: all at once if they fit on a device, otherwise on demand."""

from dataclasses import dataclass

import numpy as np
import PIL
from jaxtyping import Float, Int, UInt8

from hyperjax.cache import cached
from hyperjax.data.images.stored import ArrayImages, StoredImages
from hyperjax.data.images.views import View
from hyperjax.hashing import digest
from hyperjax.threads import in_threads

RESIDENT_BYTES = 2**31
CACHE_VERSION = 2  # Raise it when the same file and view would give other pixels.


class ResizedArray(np.ndarray):
    """Images that have been scaled and cropped. The type tells a run not to crop them again."""


def resident_pixels(count: int, channels: int) -> int:
    """The most pixels that each of `count` images may have, if all are to stay on a device."""
    return RESIDENT_BYTES // (count * channels)


def fits_on_device(count: int, shape: tuple[int, ...]) -> bool:
    return shape[0] * shape[1] <= resident_pixels(count, shape[2])


def _decode(stored: StoredImages, view: View, title: str | None = None) -> tuple[np.ndarray, ...]:
    images = np.empty((len(stored), *view.shape), np.uint8)
    aspects = np.empty(len(stored), np.float32)

    def work(index: int) -> None:
        image = stored.read(index, view.at_least)
        images[index], aspects[index] = view(image), image.width / image.height

    stored.fetch()
    in_threads(work, range(len(stored)), title)
    return images, aspects


def decode_all(
    stored: StoredImages, view: View
) -> tuple[UInt8[np.ndarray, "n h w c"], Float[np.ndarray, " n"]]:
    """Every image through `view`, and its original width over height. Cached on disk."""
    height, width, _ = view.shape
    if _is_unchanged(stored, view):
        assert isinstance(stored, ArrayImages)
        return stored.array, np.full(len(stored), width / height, np.float32)
    if stored.cache_key is None:
        images, aspects = _decode(stored, view, "Resizing images")
    else:
        key = digest(CACHE_VERSION, PIL.__version__, stored.cache_key, view)
        images, aspects = cached(key, lambda: _decode(stored, view, "Decoding images"))
    return images.view(ResizedArray), aspects


def _is_unchanged(stored: StoredImages, view: View) -> bool:
    height, width, _ = view.shape
    return (
        isinstance(stored, ArrayImages)
        and stored.array.shape[1:] == view.shape
        and view.box(width, height) == (0, 0, width, height)
    )


@dataclass(frozen=True)
class LazyImages:
    """Stands in for a uint8 array (n, h, w, c) too large to hold: indexing decodes, in threads."""

    stored: StoredImages
    view: View
    dtype = np.dtype(np.uint8)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.view.shape

    def __len__(self) -> int:
        return len(self.stored)

    def decode(self, index: int) -> UInt8[np.ndarray, "h w c"]:
        """Decode one image, in the calling thread."""
        return self.view(self.stored.read(index, self.view.at_least))

    def __getitem__(
        self, index: int | slice | Int[np.ndarray, "..."]
    ) -> UInt8[np.ndarray, "... h w c"]:
        rows = np.arange(len(self))[index]
        images, _ = _decode(self.stored.take(rows.ravel()), self.view)
        return images.reshape(*rows.shape, *self.view.shape).view(ResizedArray)


ResizedImages = np.ndarray | LazyImages


def take(images: ResizedImages, rows: Int[np.ndarray, " m"]) -> ResizedImages:
    """Some of the images. Lazy ones stay lazy."""
    if isinstance(images, LazyImages):
        return LazyImages(images.stored.take(rows), images.view)
    return images[rows]


def view_all(stored: StoredImages, view: View) -> ResizedImages:
    """The images through `view`: an array if that is small enough, otherwise lazy."""
    if fits_on_device(len(stored), view.shape) or _is_unchanged(stored, view):
        return decode_all(stored, view)[0]
    return LazyImages(stored, view)
