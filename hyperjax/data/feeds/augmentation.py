"""Random changes to training images, on the device.

Crops and shifts are two small matrix products an image, which every backend does quickly.
"""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, UInt8

from hyperjax import ranges

# The random resized crop of Szegedy et al. (2015).
SMALLEST_AREA = 0.08
WIDEST_RATIO = 4 / 3
CROP_DRAWS = (4, 10)  # Area, ratio and two offsets, for each of ten attempts.


@dataclass(frozen=True)
class Augmentation:
    """What is done to each training image.

    Attributes:
        flip: Mirror half of the images from left to right.
        pad: Shift by up to this many pixels each way, filling with black.
        resized_crop: Take a random 8% to 100% of the original image, scaled to the input size.
        jitter: Scale brightness, contrast and saturation by factors within this much of 1.
        cutout: Fill a square with sides of this many pixels with the image's mean colour.
        cutmix: The fraction of images that get a patch of another, and that much of its label.
        alternate_flips: With `flip`, mirror each image in every other epoch, not by chance.
        reflect: With `pad`, fill with the image's mirror image.
    """

    flip: bool = False
    pad: int = 0
    resized_crop: bool = False
    jitter: float = 0.0
    cutout: int = 0
    cutmix: float = 0.0
    alternate_flips: bool = False
    reflect: bool = False

    def __post_init__(self) -> None:
        for name in ("pad", "jitter", "cutout", "cutmix"):
            ranges.check(f"augment.{name}", getattr(self, name))

    @property
    def only_flips(self) -> bool:
        """Whether an image can come out in no more than two ways."""
        return not (self.pad or self.resized_crop or self.jitter or self.cutout or self.cutmix)


def crop_box(draws: Any, aspect: Any, xp: ModuleType) -> tuple[Any, Any, Any, Any]:
    """Left, top, width and height of a random crop, as fractions of the image's width and height.

    Args:
        draws: Uniform numbers in [0, 1), of shape `CROP_DRAWS`.
        aspect: The image's width over its height.
        xp: NumPy in a worker process, or `jax.numpy` on the device.
    """
    area = SMALLEST_AREA + (1 - SMALLEST_AREA) * draws[0]
    ratio = xp.exp(math.log(WIDEST_RATIO) * (2 * draws[1] - 1))
    widths, heights = xp.sqrt(area * ratio / aspect), xp.sqrt(area / ratio * aspect)
    fits = (widths <= 1) & (heights <= 1)
    first, found = xp.argmax(fits), xp.any(fits)
    # If no attempt fits, take the largest central crop of an allowed ratio.
    width = xp.where(found, widths[first], xp.minimum(WIDEST_RATIO / aspect, 1))
    height = xp.where(found, heights[first], xp.minimum(WIDEST_RATIO * aspect, 1))
    left, top = xp.where(found, draws[2:, first], 0.5)
    return left * (1 - width), top * (1 - height), width, height


def augment(
    pixels: UInt8[Array, "h0 w0 c"],
    aspect: Float[Array, ""] | None,
    key: PRNGKeyArray,
    augmentation: Augmentation,
    shape: tuple[int, ...],
    mirrored: Bool[Array, ""] | None = None,
) -> Float[Array, "h w c"]:
    """One image of `shape`, in [0, 1].

    Given `aspect`, `pixels` is a whole original of that width over height, squeezed to any size,
    and a random part of it is taken. Otherwise it has `shape` already. `mirrored` decides the
    flip, which is otherwise left to chance.
    """
    flip, shift, jitter, cutout, crop = _draws(key)
    # With the channels first, rows and columns are the two axes of plain matrices.
    image = jnp.moveaxis(pixels, -1, 0).astype(jnp.float32)
    if aspect is not None:
        image = _resized_crop(image, crop_box(crop.reshape(CROP_DRAWS), aspect, jnp), shape[:2])
    if augmentation.pad:
        offsets = _below(2 * augmentation.pad + 1, shift) - augmentation.pad
        image = _shift(image, offsets, augmentation.reflect)
    if augmentation.flip:
        image = jnp.where(flip if mirrored is None else mirrored, image[..., ::-1], image)
    image = jnp.clip(image / 255, 0, 1)
    if augmentation.jitter:
        low, high = max(1 - augmentation.jitter, 0), 1 + augmentation.jitter
        image = _jitter(image, *(low + (high - low) * jitter))
    if augmentation.cutout:
        image = _cutout(image, _below(jnp.array(shape[:2]), cutout), augmentation.cutout)
    return jnp.moveaxis(image, 0, -1)


def pick_view(
    views: Float[Array, "views 1 d"], key: PRNGKeyArray, mirrored: Bool[Array, ""] | None = None
) -> Float[Array, " d"]:
    """The features of an image or of its mirror image, whichever `augment` would have shown."""
    return jnp.where(_draws(key)[0] if mirrored is None else mirrored, views[-1, 0], views[0, 0])


def _draws(key: PRNGKeyArray) -> tuple[Array, ...]:
    # All random numbers come from one call, since each call is slow to compile.
    draws = jax.random.uniform(key, (8 + math.prod(CROP_DRAWS),), jnp.float32)
    return draws[0] < 0.5, *jnp.split(draws[1:], [2, 5, 7])


def paste_patch(
    image: Float[Array, "h w c"], other: Float[Array, "h w c"], key: PRNGKeyArray, chance: float
) -> tuple[Float[Array, "h w c"], Float[Array, ""]]:
    """CutMix (Yun et al. 2019): `image` with a rectangle of `other`, and the area that it covers.

    The rectangle has a uniform area and centre, and is cut off at the edges.
    """
    toss, area, *centre = jax.random.uniform(key, (4,), jnp.float32)
    rows, columns = (
        jnp.abs((jnp.arange(size, dtype=jnp.float32) + 0.5) / size - middle) < jnp.sqrt(area) / 2
        for size, middle in zip(image.shape[:2], centre, strict=True)
    )
    inside = rows[:, None, None] & columns[None, :, None] & (toss < chance)
    return jnp.where(inside, other, image), inside.mean(dtype=jnp.float32)


Planes = Float[Array, "c h w"]


def _below(limit: int | Array, draws: Array) -> Array:
    """Whole numbers from 0 to `limit - 1`."""
    return (draws * jnp.float32(limit)).astype(jnp.int32)


def _mix(image: Planes, rows: Float[Array, "H h"], columns: Float[Array, "W w"]) -> Planes:
    return jnp.einsum("Hh,chw,Ww->cHW", rows, image, columns, precision="highest")


def _shift(image: Planes, offsets: Array, reflect: bool) -> Planes:
    def choice(size: int, offset: Array) -> Array:
        sources = jnp.arange(size) + offset
        if reflect:
            sources = size - 1 - jnp.abs(sources % max(2 * size - 2, 1) - (size - 1))
        return jax.nn.one_hot(sources, size, dtype=jnp.float32)

    return _mix(image, *map(choice, image.shape[1:], offsets))


def _resized_crop(image: Planes, box: tuple[Array, ...], size: tuple[int, ...]) -> Planes:
    def weights(start: Array, fraction: Array, old: int, new: int) -> Array:
        """Linear interpolation, widened when it shrinks so that it does not alias."""
        step = fraction * old / new
        centres = start * old + (jnp.arange(new, dtype=jnp.float32)[:, None] + 0.5) * step
        distances = jnp.abs(centres - (jnp.arange(old, dtype=jnp.float32)[None] + 0.5))
        tent = jnp.maximum(1 - distances / jnp.maximum(step, 1), 0)
        return tent / tent.sum(axis=1, keepdims=True)

    left, top, width, height = box
    rows = weights(top, height, image.shape[1], size[0])
    return _mix(image, rows, weights(left, width, image.shape[2], size[1]))


def _jitter(image: Planes, brightness: Array, contrast: Array, saturation: Array) -> Planes:
    def grey(image: Planes) -> Planes:
        return (
            image if len(image) == 1 else 0.299 * image[:1] + 0.587 * image[1:2] + 0.114 * image[2:]
        )

    def blend(image: Planes, base: Array | float, factor: Array) -> Planes:
        return jnp.clip(base + factor * (image - base), 0, 1)

    image = blend(image, 0.0, brightness)
    image = blend(image, grey(image).mean(), contrast)
    return blend(image, grey(image), saturation)


def _cutout(image: Planes, centre: Array, side: int) -> Planes:
    top, left = centre - side // 2
    _, rows, columns = jnp.indices(image.shape, jnp.int32, sparse=True)
    inside = (rows >= top) & (rows < top + side) & (columns >= left) & (columns < left + side)
    return jnp.where(inside, image.mean(axis=(1, 2), keepdims=True), image)
