"""How data reaches a training step, and the images that a device keeps."""

import functools
import math
from collections.abc import Callable, Generator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, UInt8

from hyperjax.data.dataset import Split
from hyperjax.data.feeds.augmentation import Augmentation, augment, paste_patch, pick_view
from hyperjax.data.images.loading import decode_all
from hyperjax.data.images.views import Shape, View


class Batch(NamedTuple):
    """One device's shard of a step's examples.

    Attributes:
        images: Augmented, in [0, 1]; or rows of features, if the split holds those.
        labels: Indices into the split's class names.
        keys: One for each example, from (seed, step, position), for dropout.
        mask: False on padding. None for a feed that never pads.
        patches: With CutMix, the label of each image's patch, and the fraction that it covers.
        targets: The probabilities that a head is to give. The training step adds them.
    """

    images: Float[Array, "n h w c"]
    labels: Int[Array, " n"]
    keys: PRNGKeyArray
    mask: Bool[Array, " n"] | None = None
    patches: tuple[Int[Array, " n"], Float[Array, " n"]] | None = None
    targets: Float[Array, "n classes"] | None = None


class Feed(NamedTuple):
    """A stream of batches that depends on the seed and the step alone, not on hosts or devices.

    Attributes:
        resident: NumPy arrays to put on every device, once.
        inputs: Given the first step, yields for each step NumPy arrays whose leading axis is this
            host's shard of the global batch. Close it to stop any worker processes.
        batch: A pure function of `resident`, one device's slice of the inputs, and the step's key,
            which is the same on all devices.
        streams: Whether the inputs are the images themselves, and not only their indices.
    """

    resident: PyTree
    inputs: Callable[[int], Generator[PyTree, None, None]]
    batch: Callable[[PyTree, PyTree, PRNGKeyArray], Batch]
    streams: bool = False

    def scaled(self, scale: float) -> "Feed":
        """The same batches, with the sides of each augmented image scaled by this factor."""

        def batch(resident: PyTree, inputs: PyTree, key: PRNGKeyArray) -> Batch:
            whole = self.batch(resident, inputs, key)
            shape = len(whole.images), *scaled_shape(whole.images.shape[1:], scale)
            return whole._replace(images=jax.image.resize(whole.images, shape, "bilinear"))

        return self if scale == 1 else self._replace(batch=batch)


def scaled_shape(shape: tuple[int, ...], scale: float) -> tuple[int, ...]:
    return *(max(round(scale * side), 1) for side in shape[:2]), shape[2]


def make_batch(
    pixels: UInt8[Array, "n h0 w0 c"],
    aspects: Float[Array, " n"] | None,
    labels: Int[Array, " n"],
    positions: Int[Array, " n"],
    key: PRNGKeyArray,
    augmentation: Augmentation,
    shape: tuple[int, ...],
    mirrored: Bool[Array, " n"] | None = None,
) -> Batch:
    """Augment each image by its position in the global batch."""
    keys = jax.vmap(lambda at: jax.random.split(jax.random.fold_in(key, at), 3))(positions)
    if pixels.dtype != np.uint8:  # features
        return Batch(jax.vmap(pick_view)(pixels, keys[:, 0], mirrored), labels, keys[:, 1])
    change = functools.partial(augment, augmentation=augmentation, shape=shape)
    images = jax.vmap(change)(pixels, aspects, keys[:, 0], mirrored=mirrored)
    if not augmentation.cutmix:
        return Batch(images, labels, keys[:, 1])
    # Neighbours swap patches, since they share a device however many devices there are.
    partners = np.arange(len(labels)) ^ 1
    paste = functools.partial(paste_patch, chance=augmentation.cutmix)
    images, areas = jax.vmap(paste)(images, images[partners], keys[:, 2])
    return Batch(images, labels, keys[:, 1], patches=(labels[partners], areas))


def stored_shape(split: Split, augmentation: Augmentation) -> Shape:
    """The shape at which a device would keep each image.

    Random crops need the whole original, in as much detail as it has, up to twice the input's.
    """
    height, width, channels = split.images.shape[1:]
    if augmentation.resized_crop:
        sample = split.stored.sample(32)
        sizes = [sample.read(index, 2 * max(height, width)).size for index in range(len(sample))]
        widest, tallest = np.max(sizes, axis=0).tolist()
        height, width = min(tallest, 2 * height), min(widest, 2 * width)
    return height, width, channels


def keep_on_device(
    split: Split, augmentation: Augmentation, stored: Shape
) -> tuple[PyTree, Callable[..., Batch]]:
    """Arrays for the device, and a function of them, indices, positions and a key to a batch."""
    if augmentation.resized_crop:
        images, aspects = decode_all(split.stored, View(stored))
    else:
        images, aspects = split.images[:], None
    shape = split.images.shape[1:]

    def select(
        resident: PyTree,
        indices: Array,
        positions: Array,
        key: PRNGKeyArray,
        mirrored: Array | None = None,
    ) -> Batch:
        rows, aspects, labels = jax.tree.map(lambda array: array[indices], resident)
        pixels = rows.reshape(-1, *stored)
        return make_batch(pixels, aspects, labels, positions, key, augmentation, shape, mirrored)

    # As rows, images are gathered whole, and a TPU does not pad their short last axis.
    return (images.reshape(-1, math.prod(stored)), aspects, split.labels), select
