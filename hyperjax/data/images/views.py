"""Ways to turn an image of any size into an array of one shape."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import UInt8
from PIL import Image

Shape = tuple[int, int, int]
Box = tuple[float, float, float, float]  # left, top, right, bottom, in pixels


def resample(
    image: Image.Image, box: Box, shape: Shape, method: int = Image.Resampling.BICUBIC
) -> UInt8[np.ndarray, "h w c"]:
    """The part of `image` inside `box`, scaled to `shape`."""
    height, width, channels = shape
    image, mode = image.resize((width, height), method, box), "L" if channels == 1 else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode)).reshape(shape)


@dataclass(frozen=True)
class View:
    """The whole image, squeezed to `shape`. Subclasses show a part of it."""

    shape: Shape

    @property
    def at_least(self) -> int | None:
        """The side to which a JPEG may shrink while it is decoded, at no visible cost."""
        return 2 * max(self.shape[:2])

    def box(self, width: int, height: int) -> Box:
        return 0, 0, width, height

    def __call__(self, image: Image.Image) -> UInt8[np.ndarray, "h w c"]:
        return resample(image, self.box(*image.size), self.shape)


@dataclass(frozen=True)
class Padded(View):
    """The whole image, scaled to fit inside `shape`, between bars of black."""

    def __call__(self, image: Image.Image) -> UInt8[np.ndarray, "h w c"]:
        height, width, channels = self.shape
        scale = min(height / image.height, width / image.width)
        rows, columns = (max(round(scale * side), 1) for side in (image.height, image.width))
        top, left = (height - rows) // 2, (width - columns) // 2
        bars = (top, height - rows - top), (left, width - columns - left), (0, 0)
        return np.pad(resample(image, self.box(*image.size), (rows, columns, channels)), bars)


@dataclass(frozen=True)
class CentreCrop(View):
    """The centre of the image, once it is scaled to cover `shape / fraction`."""

    fraction: float = 1.0

    def box(self, width: int, height: int) -> Box:
        scale = self.fraction * min(height / self.shape[0], width / self.shape[1])
        left = max(width - scale * self.shape[1], 0) / 2
        top = max(height - scale * self.shape[0], 0) / 2
        return left, top, width - left, height - top


@dataclass(frozen=True)
class Window(CentreCrop):
    """The central pixels, unscaled. Only an image smaller than `shape` is enlarged."""

    @property
    def at_least(self) -> None:
        return None

    def box(self, width: int, height: int) -> Box:
        left, top = (width - self.shape[1]) // 2, (height - self.shape[0]) // 2
        if min(left, top) < 0:
            return super().box(width, height)
        return left, top, left + self.shape[1], top + self.shape[0]
