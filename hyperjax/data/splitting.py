"""From labelled pictures to splits: the input shape, held-out shares and pixel statistics."""

import numpy as np
from jaxtyping import Int

from hyperjax.data import order
from hyperjax.data.dataset import Preprocessing, Split
from hyperjax.data.images.loading import Images, LazyImages, view_all
from hyperjax.data.images.pictures import Pictures, digest, from_array
from hyperjax.data.sources.examples import Examples, Parts
from hyperjax.data.images.views import CentreCrop
from hyperjax.errors import UserError

DEFAULT_SIZE = 64  # For images of mixed sizes, or larger than `LARGEST_OWN_SIZE`.
LARGEST_OWN_SIZE = 256
LARGEST_SIZE = 4096
SAMPLE = 1024


def choose_view(
    pictures: Pictures, image_size: int | None, crop_fraction: float, channels: int | None
) -> CentreCrop:
    """The view for evaluation, taking from a sample of the pictures whatever is None."""
    if image_size is not None and not 1 <= image_size <= LARGEST_SIZE:
        raise UserError(f"data.image_size must be from 1 to {LARGEST_SIZE}, not {image_size}.")
    if not 0 < crop_fraction <= 1:
        raise UserError(f"data.crop_fraction must be above 0 and at most 1, not {crop_fraction}.")
    if channels not in (None, 1, 3):
        raise UserError(f"Images can have 1 or 3 channels, not {channels}.")
    own_size = None
    for image in pictures.sample(SAMPLE, at_least=LARGEST_OWN_SIZE + 1):
        own_size = own_size or (image.height, image.width)
        if own_size != (image.height, image.width) or max(own_size) > LARGEST_OWN_SIZE:
            image_size = image_size or DEFAULT_SIZE
        if image.mode == "RGB":
            channels = channels or 3
        if image_size and channels:
            break
    assert own_size is not None
    height, width = (image_size, image_size) if image_size else own_size
    return CentreCrop((height, width, channels or 1), crop_fraction)


def to_split(examples: Examples, view: CentreCrop) -> Split:
    pictures, labels, class_names = examples
    return Split(view_all(pictures, view), labels, class_names, pictures)


def hold_out(split: Split, fraction: float, random: np.random.RandomState) -> tuple[Split, Split]:
    """Set aside `fraction` of each class: one image or more, but never the class's last."""
    shuffled = random.permutation(len(split.labels))
    by_class = shuffled[np.argsort(split.labels[shuffled], kind="stable")]
    is_held = np.zeros(len(shuffled), bool)
    for members in np.split(by_class, np.cumsum(np.bincount(split.labels))[:-1]):
        is_held[members[: min(max(round(fraction * len(members)), 1), len(members) - 1)]] = True
    if not is_held.any():
        raise UserError("No image can be held out for evaluation: every class has only one.")
    return split.take(np.flatnonzero(~is_held)), split.take(np.flatnonzero(is_held))


def measure(images: Images, view: CentreCrop, seed: int = 0) -> Preprocessing:
    """The preprocessing of a run that trains on `images`."""
    if isinstance(images, LazyImages):
        images = images[order.generator(seed, order.STATISTICS).permutation(len(images))[:SAMPLE]]
    shares = _histogram(images) / np.prod(images.shape[:3])
    levels = np.arange(256) / 255
    mean = shares @ levels
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    # Rounded, so that hosts and machines agree to the last bit.
    mean, std = mean.round(6), std.round(6)
    std[std == 0] = 1
    return Preprocessing(view.shape, view.fraction, tuple(mean.tolist()), tuple(std.tolist()))


def _histogram(images: np.ndarray) -> Int[np.ndarray, "channels 256"]:
    """Pillow counts several times faster than NumPy, and makes no float copy."""
    rows = images.reshape(len(images), -1, images.shape[-1])
    counts = [from_array(rows[i : i + 256]).histogram() for i in range(0, len(rows), 256)]
    return np.sum(counts, axis=0).reshape(-1, 256)


def fingerprint(parts: Parts) -> str:
    return digest(
        *(
            digest(part, examples.pictures.fingerprint(), examples.labels.astype("<i4"))
            for part, examples in sorted(parts.items())
        )
    )
