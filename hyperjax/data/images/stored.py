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

from hyperjax.cache import cached
from hyperjax.data.images.decoding import PixelRange, as_displayed, decode, eight_bits, to_levels
from hyperjax.errors import UserError
from hyperjax.hashing import Checksums, checksum, digest, row_checksums
from hyperjax.threads import in_threads

HASHED_BYTES = 2**28


class StoredImages(ABC):
    """Images of any size, read one at a time. Picklable, so that workers can read them."""

    #: Changes whenever the stored images do. None for images in memory, which need no cache.
    cache_key: str | None = None
    #: Whether one program wrote all the images, so that a sample shows their size and colour.
    is_uniform = False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        """One image as a viewer shows it, perhaps in more than 8 bits. See `decode`."""

    @abstractmethod
    def content_hash(self) -> str:
        """A hash of the images, which stays the same when they are moved or copied."""

    @property
    @abstractmethod
    def checksums(self) -> Checksums:
        """A checksum of each image's stored bytes."""

    @property
    def names(self) -> np.ndarray:
        """As bytes, each image's path, or else its row in the array or the TFDS split."""
        return np.arange(len(self)).astype(f"S{len(str(len(self)))}")

    def fetch(self) -> None:  # noqa: B027 (most images are here already)
        """Bring the images to this machine now, rather than at the first `read`.

        Call it before starting threads or workers, which Ctrl-C would not interrupt.
        """

    def take(self, indices: Int[np.ndarray, " n"]) -> "StoredImages":
        return Selection(self, indices)

    def subset(self, indices: Int[np.ndarray, " n"]) -> "StoredImages":
        """Like `take`, but an array stays an array, as deep pixels and features need."""
        return self.take(indices)

    def sample(self, count: int) -> "StoredImages":
        """Up to `count` images, evenly spaced."""
        return self.take(np.arange(0, len(self), math.ceil(len(self) / count)))

    def in_eight_bits(self, pixel_range: PixelRange | None) -> "StoredImages":
        return _EightBits(self, pixel_range)


class Selection(StoredImages):
    """Some of the images of another collection."""

    pixel_range: PixelRange | None = None

    def __init__(self, source: StoredImages, indices: Int[np.ndarray, " n"]) -> None:
        self.source, self.indices, self.is_uniform = source, indices, source.is_uniform
        self.cache_key = source.cache_key and digest(source.cache_key, indices)

    def __len__(self) -> int:
        return len(self.indices)

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        return self.source.read(int(self.indices[index]), at_least)

    def fetch(self) -> None:
        self.source.fetch()

    def content_hash(self) -> str:
        return digest(self.source.content_hash(), self.indices)

    @property
    def checksums(self) -> Checksums:
        return self.source.checksums[self.indices]

    @property
    def names(self) -> np.ndarray:
        return self.source.names[self.indices]


class _EightBits(Selection):
    """All the images of another collection, with deep pixels scaled to 8 bits."""

    def __init__(self, source: StoredImages, pixel_range: PixelRange | None) -> None:
        self.source, self.indices = source, np.arange(len(source), dtype=np.int32)
        self.pixel_range, self.is_uniform = pixel_range, source.is_uniform
        self.cache_key = source.cache_key and digest(source.cache_key, pixel_range)

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        return eight_bits(self.source.read(index, at_least), self.pixel_range)


class _Joined(StoredImages):
    """Several collections, one after another."""

    def __init__(self, sources: Sequence[StoredImages]) -> None:
        self.sources, self.starts = sources, np.cumsum([0, *map(len, sources)])
        self.is_uniform = all(each.is_uniform for each in sources)
        if all(keys := [each.cache_key for each in sources]):
            self.cache_key = digest(*keys)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        number = int(np.searchsorted(self.starts, index, "right")) - 1
        return self.sources[number].read(int(index - self.starts[number]), at_least)

    def fetch(self) -> None:
        for each in self.sources:
            each.fetch()

    def content_hash(self) -> str:
        return digest(*(each.content_hash() for each in self.sources))

    @property
    def checksums(self) -> Checksums:
        return np.concatenate([each.checksums for each in self.sources])

    @property
    def names(self) -> np.ndarray:
        return np.concatenate([each.names for each in self.sources])


def join(sources: Sequence[StoredImages]) -> StoredImages:
    arrays = [each.array for each in sources if isinstance(each, ArrayImages)]
    if isinstance(first := sources[0], ArrayImages) and len({a.shape[1:] for a in arrays}) == 1:
        return type(first)(np.concatenate(arrays))
    if arrays and (type(first) is not ArrayImages or any(a.dtype != np.uint8 for a in arrays)):
        raise UserError("The splits hold arrays of different shapes, which cannot be joined.")
    return _Joined(sources) if len(sources) > 1 else first


def from_array(pixels: UInt8[np.ndarray, "h w c"]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


class ArrayImages(StoredImages):
    """Images of one size, in memory. Call `in_eight_bits` before reading any that are not uint8."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        return as_displayed(from_array(self.array[index]))

    def content_hash(self) -> str:
        return digest(self.array)

    @cached_property
    def checksums(self) -> Checksums:
        return row_checksums(self.array)

    def subset(self, indices: Int[np.ndarray, " n"]) -> StoredImages:
        return type(self)(self.array[indices])

    def in_eight_bits(self, pixel_range: PixelRange | None) -> StoredImages:
        if self.array.dtype == np.uint8:
            return self
        assert pixel_range is not None
        return ArrayImages(np.stack([to_levels(image, pixel_range) for image in self.array]))


class FileImages(StoredImages):
    """Image files, given by their paths from `root`."""

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        self.root = root.absolute()
        # One array of bytes: every worker process holds a copy, of a million names for ImageNet.
        self._names = np.array([os.fsencode(name) for name in names])
        stats = np.empty((len(names), 3), np.int64)
        for index, name in enumerate(names):
            try:
                stat = os.stat(os.path.join(self.root, name))  # noqa: PTH116, PTH118 (3x quicker)
            except OSError as error:
                raise UserError(f"Cannot read the image {root / name}: {error.strerror}.") from None
            if stat.st_size == 0:
                raise UserError(f"Cannot read the image {root / name}: the file is empty.")
            stats[index] = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        self.cache_key = digest(str(self.root), self._names, stats)
        self.total_bytes = int(stats[:, 0].sum())
        self.sizes_digest = digest(stats[:, 0])

    def __len__(self) -> int:
        return len(self._names)

    @property
    def names(self) -> np.ndarray:
        return self._names

    def path(self, index: int) -> Path:
        return self.root / os.fsdecode(self._names[index])

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        path = self.path(index)
        return decode(path, str(path), at_least)

    def content_hash(self) -> str:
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
            sums = in_threads(lambda i: checksum(self._bytes(i)), range(len(self)), "Reading files")
            return (np.array(sums, np.uint64),)

        return cached(digest("checksums", self.cache_key), compute)[0]

    def _bytes(self, index: int) -> bytes:
        try:
            return self.path(index).read_bytes()
        except OSError as error:
            raise UserError(f"Cannot read the image {self.path(index)}: {error}") from error
