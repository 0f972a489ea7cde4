"""Collections of images as they are stored, before any resizing: in an array or in files."""

import hashlib
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Int, UInt8
from PIL import Image

from hyperjax.data.images.cache import cached
from hyperjax.data.images.decoding import PixelRange, as_displayed, decode, eight_bits, to_levels
from hyperjax.data.images.threads import in_threads
from hyperjax.errors import UserError
from hyperjax.hashing import Checksums, checksum, digest, row_checksums

HASHED_BYTES = 2**28


class Pictures(ABC):
    """Images of any size, read one at a time. Picklable, so that workers can read them."""

    #: Changes whenever the stored images do. None for images in memory, which need no cache.
    state: str | None = None
    #: Whether a program wrote them all alike, so that a sample speaks for the rest.
    is_prepared = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        """One image as a viewer shows it, but perhaps deep; see `decode` for `at_least`."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Names the content, wherever it is stored."""

    @property
    @abstractmethod
    def checksums(self) -> Checksums:
        """Of each image's stored bytes."""

    def fetch(self) -> None:  # noqa: B027 (most images are here already)
        """Bring the images to this machine now, rather than at the first `read`.

        Call it before starting threads or workers, which Ctrl-C would not interrupt.
        """

    def take(self, indices: Int[np.ndarray, " n"]) -> "Pictures":
        return Selection(self, indices)

    def sample(self, count: int) -> "Pictures":
        """Up to `count` images, evenly spaced."""
        return self.take(np.arange(0, len(self), math.ceil(len(self) / count)))

    def in_eight_bits(self, pixel_range: PixelRange | None) -> "Pictures":
        return _EightBits(self, pixel_range)


class Selection(Pictures):
    """Some of the images of another collection."""

    def __init__(self, pictures: Pictures, indices: Int[np.ndarray, " n"]) -> None:
        self.pictures, self.indices = pictures, indices
        self.state = pictures.state and digest(pictures.state, indices)

    def __len__(self) -> int:
        return len(self.indices)

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        return self.pictures.read(int(self.indices[index]), at_least)

    def fetch(self) -> None:
        self.pictures.fetch()

    def fingerprint(self) -> str:
        return digest(self.pictures.fingerprint(), self.indices)

    @property
    def checksums(self) -> Checksums:
        return self.pictures.checksums[self.indices]


class _EightBits(Pictures):
    def __init__(self, pictures: Pictures, pixel_range: PixelRange | None) -> None:
        self.pictures, self.pixel_range = pictures, pixel_range
        self.state = pictures.state and digest(pictures.state, pixel_range)

    def __len__(self) -> int:
        return len(self.pictures)

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        return eight_bits(self.pictures.read(index, at_least), self.pixel_range)

    def fetch(self) -> None:
        self.pictures.fetch()

    def fingerprint(self) -> str:
        return self.pictures.fingerprint()

    @property
    def checksums(self) -> Checksums:
        return self.pictures.checksums


def from_array(pixels: UInt8[np.ndarray, "h w c"]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


class ArrayPictures(Pictures):
    """Images of one size, in memory. If they are not uint8, only `in_eight_bits` can be read."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        return as_displayed(from_array(self.array[index]))

    def fingerprint(self) -> str:
        return digest(self.array)

    @cached_property
    def checksums(self) -> Checksums:
        return row_checksums(self.array)

    def in_eight_bits(self, pixel_range: PixelRange | None) -> Pictures:
        if self.array.dtype == np.uint8:
            return self
        assert pixel_range is not None
        return ArrayPictures(np.stack([to_levels(image, pixel_range) for image in self.array]))


class FilePictures(Pictures):
    """Image files, given by their paths from `root`."""

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        self.root = root.absolute()
        # One array of bytes: every worker process holds a copy, of a million names for ImageNet.
        self.names = np.array([os.fsencode(name) for name in names])
        stats = np.empty((len(names), 3), np.int64)
        for index, name in enumerate(names):
            try:
                stat = os.stat(os.path.join(self.root, name))  # noqa: PTH116, PTH118 (3x quicker)
            except OSError as error:
                raise UserError(f"Cannot read the image {root / name}: {error.strerror}.") from None
            if stat.st_size == 0:
                raise UserError(f"Cannot read the image {root / name}: the file is empty.")
            stats[index] = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        self.state = digest(str(self.root), self.names, stats)
        self.total_bytes = int(stats[:, 0].sum())
        self.sizes_digest = digest(stats[:, 0])

    def __len__(self) -> int:
        return len(self.names)

    def path(self, index: int) -> Path:
        return self.root / os.fsdecode(self.names[index])

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        path = self.path(index)
        return decode(path, str(path), at_least)

    def fingerprint(self) -> str:
        """From the size of every file, and the bytes of evenly spaced ones: all, up to 256 MiB.

        Work directories are named after it, so it must not change. `checksums` misses nothing.
        """
        content = hashlib.sha256()
        for index in range(0, len(self), math.ceil(self.total_bytes / HASHED_BYTES)):
            content.update(self._bytes(index))
        return digest(self.sizes_digest, content.hexdigest())

    @cached_property
    def checksums(self) -> Checksums:
        def compute() -> tuple[np.ndarray]:
            sums = np.empty(len(self), np.uint64)
            in_threads(lambda i: sums.put(i, checksum(self._bytes(i))), len(self), "Reading files")
            return (sums,)

        return cached(digest("checksums", self.state), compute)[0]

    def _bytes(self, index: int) -> bytes:
        try:
            return self.path(index).read_bytes()
        except OSError as error:
            raise UserError(f"Cannot read the image {self.path(index)}: {error}") from error
