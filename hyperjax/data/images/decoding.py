"""From an image file to what a viewer shows, and from deep pixels to 8 bits."""

import contextlib
import functools
import math
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, PngImagePlugin

from hyperjax.errors import UserError

# Pillow opens more than these, but some (EPS) by running another program.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "HEIF", "PPM", "JPEG2000")
UPRIGHT = {  # What undoes each EXIF orientation.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

#: The values that become black and white, in images of more than 8 bits.
PixelRange = tuple[float, float]

# Pillow would refuse a whole image for a colour profile or a comment of over 1 MB.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
# Its limit of 89 megapixels is below the 200 of a phone.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, 2**28)


@functools.cache
def _register_heif() -> None:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False)


def decode(file: Path | IO[bytes], name: str, at_least: int | None) -> Image.Image:
    """Decode an image. A large JPEG may come out smaller, with sides of `at_least` or more.

    The result's `info` has the image's "name".
    """
    _register_heif()
    try:
        # Given a path, Pillow would map an uncompressed TIFF and scramble it if it is rotated.
        stream = file.open("rb") if isinstance(file, Path) else file
        with stream, Image.open(stream, formats=FORMATS) as image:
            # Pillow only warns until an image is twice its limit.
            if image.width * image.height > (Image.MAX_IMAGE_PIXELS or math.inf):
                raise Image.DecompressionBombError(
                    f"its {image.width} x {image.height} pixels exceed the limit of "
                    f"{Image.MAX_IMAGE_PIXELS}"
                )
            if at_least:
                image.draft(None, (at_least, at_least))
            shown = as_displayed(image)
    except Image.UnidentifiedImageError:
        raise UserError(
            f"Cannot read the image {name}: it is damaged, or in none of the formats "
            f"{', '.join(FORMATS)}."
        ) from None
    except Exception as error:  # Pillow's readers raise many kinds for a damaged file
        raise UserError(f"Cannot read the image {name}: {error}") from error
    shown.info["name"] = name
    return shown


def as_displayed(image: Image.Image) -> Image.Image:
    """The image upright, on white, as greyscale or RGB. Deep pixels wait for `eight_bits`."""
    image.load()  # This turns a TIFF upright, and drops its orientation.
    # `ImageOps.exif_transpose` would rewrite the other tags, and fail on malformed ones.
    with contextlib.suppress(Exception):  # Without a readable orientation, it stays as it is.
        image = image.transpose(UPRIGHT[image.getexif()[ExifTags.Base.Orientation]])
    if is_deep(image):
        return image
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def is_deep(image: Image.Image) -> bool:
    """Whether the image has more than 8 bits a pixel."""
    return image.mode.startswith(("I", "F"))


def nominal_peak(image: Image.Image) -> int:
    """What a viewer shows as white in a deep image."""
    return 1 if image.mode == "F" else 65535


def opaque_values(image: Image.Image) -> np.ndarray:
    """The pixels of a deep image, without the transparent ones and those that are not numbers."""
    pixels = np.asarray(image)
    return pixels[np.isfinite(pixels) & (pixels != image.info.get("transparency", np.nan))]


def eight_bits(image: Image.Image, pixel_range: PixelRange | None) -> Image.Image:
    """Scale a deep image by `pixel_range`, or without one as a viewer would."""
    if not is_deep(image):
        return image
    if pixel_range is None:
        values, peak = opaque_values(image), nominal_peak(image)
        if values.min(initial=0) < -peak / 256 or values.max(initial=0) > 1.5 * peak:
            raise UserError(
                f"The image {image.info.get('name', 'given')} has values from {values.min():g} to "
                f"{values.max():g}, and the training images gave no scale for those. Save it with "
                "8 bits."
            )
        pixel_range = 0, peak
    pixels = np.asarray(image)
    levels = to_levels(pixels, pixel_range)
    levels[pixels == image.info.get("transparency", np.nan)] = 255
    return Image.fromarray(levels)


def to_levels(pixels: np.ndarray, pixel_range: PixelRange) -> UInt8[np.ndarray, "..."]:
    low, high = map(float, pixel_range)
    is_unit = pixels.dtype.kind == "f" and pixels.min() >= 0 and 0 < pixels.max() <= 1
    if is_unit and high - low > 512:
        raise UserError(
            f"An image of floats from 0 to 1 would be black, since the training images run from "
            f"{low:g} to {high:g}. Save all images on one scale."
        )
    fractions = np.nan_to_num((pixels - low) / (high - low))
    return np.rint(np.clip(fractions, 0, 1) * 255).astype(np.uint8)
