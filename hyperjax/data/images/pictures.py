"""Collections of images as they are stored, before any resizing: in an array or in files."""

import hashlib
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import Int, UInt8
from PIL import ExifTags, Image

from hyperjax.errors import UserError

# Pillow opens more than these, but some (EPS) by running another program.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM", "JPEG2000")
HASHED_BYTES = 2**28
UPRIGHT = {  # What undoes each EXIF orientation.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def digest(*parts: object) -> str:
    """A short hash of arrays, and of plain values by their `repr`."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(repr(part.shape).encode())
            state.update(np.ascontiguousarray(part).data)
        else:
            state.update(repr(part).encode())
    return state.hexdigest()[:16]


def as_displayed(image: Image.Image) -> Image.Image:
    """What a viewer shows: upright, on a white page, as 8-bit greyscale or RGB."""
    image.load()  # This turns a TIFF upright, and drops its orientation.
    # Not `ImageOps.exif_transpose`: it rewrites the other tags, and fails on malformed ones.
    if (turn := UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
        image = image.transpose(turn)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips these at 255 instead of scaling them.
        pixels = np.asarray(image)
        peak = 1 if image.mode == "F" else 65535
        return Image.fromarray(np.rint(np.clip(pixels / peak, 0, 1) * 255).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def decode(file: Path | IO[bytes], name: str, at_least: int | None) -> Image.Image:
    """Decode an image. A large JPEG may come out smaller, with sides of `at_least` or more."""
    try:
        # Given a path, Pillow would map an uncompressed TIFF and scramble it if it is rotated.
        stream = file.open("rb") if isinstance(file, Path) else file
        with stream, Image.open(stream, formats=FORMATS) as image:
            # Pillow only warns until an image is twice its limit.
            if image.width * image.height > (Image.MAX_IMAGE_PIXELS or math.inf):
                raise Image.DecompressionBombError(
                    f"its {image.width} x {image.height} pixels exceed Pillow's limit of "
                    f"{Image.MAX_IMAGE_PIXELS}"
                )
            if at_least:
                image.draft(None, (at_least, at_least))
            return as_displayed(image)
    except Image.UnidentifiedImageError:
        raise UserError(
            f"Cannot read the image {name}: it is damaged, or in none of the formats "
            f"{', '.join(FORMATS)}."
        ) from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the image {name}: {error}") from error


class Pictures(ABC):
    """Images of any size, read one at a time. Picklable, so that workers can read them."""

    #: Changes whenever the stored images do. None for images in memory, which need no cache.
    state: str | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        """One image as a viewer shows it; see `decode` for `at_least`."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Identifies the content, wherever it is stored."""

    def take(self, indices: Int[np.ndarray, " n"]) -> "Pictures":
        return Selection(self, indices)

    def sample(self, count: int, at_least: int) -> Iterator[Image.Image]:
        """Up to `count` images, evenly spaced."""
        stride = math.ceil(len(self) / count)
        return (self.read(index, at_least) for index in range(0, len(self), stride))


class Selection(Pictures):
    """Some of the images of another collection."""

    def __init__(self, pictures: Pictures, indices: Int[np.ndarray, " n"]) -> None:
        self.pictures, self.indices = pictures, indices
        self.state = pictures.state and digest(pictures.state, indices)

    def __len__(self) -> int:
        return len(self.indices)

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        return self.pictures.read(int(self.indices[index]), at_least)

    def fingerprint(self) -> str:
        return digest(self.pictures.fingerprint(), self.indices)


def from_array(pixels: UInt8[np.ndarray, "h w c"]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


class ArrayPictures(Pictures):
    """Images of one size, in memory."""

    def __init__(self, array: UInt8[np.ndarray, "n h w c"]) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        return as_displayed(from_array(self.array[index]))

    def fingerprint(self) -> str:
        return digest(self.array)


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
        """From the size of every file, and the bytes of evenly spaced ones: all, up to 256 MiB."""
        content = hashlib.sha256()
        for index in range(0, len(self), math.ceil(self.total_bytes / HASHED_BYTES)):
            try:
                content.update(self.path(index).read_bytes())
            except OSError as error:
                raise UserError(f"Cannot read the image {self.path(index)}: {error}") from error
        return digest(self.sizes_digest, content.hexdigest())
