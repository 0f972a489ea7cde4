"""Random images, for benchmarks that need no real ones."""

import itertools
from pathlib import Path

import numpy as np
from PIL import Image

# Without decoding or random crops, which would measure the host's cores.
_AS_THEY_ARE = {"augment.resized_crop": "False", "data.crop_fraction": "1"}


def write_images(
    folder: str, count: int, size: int, classes: int, channels: int = 3
) -> dict[str, str]:
    """Save a data set in `folder`, and return the settings that train on it."""
    images = np.random.default_rng(0).integers(0, 256, (count, size, size, channels), np.uint8)
    labels = np.arange(count) % classes
    np.savez(Path(folder, "train.npz"), image=images, label=labels)
    np.savez(Path(folder, "test.npz"), image=images[:classes], label=labels[:classes])
    return _AS_THEY_ARE | {"data.path": folder, "data.image_size": str(size)}


def write_classes(
    folder: str, count: int, size: int, classes: int, channels: int
) -> dict[str, str]:
    """The same for a few-shot task: `count` images of each class, in three splits."""
    random = np.random.default_rng(0)
    for split, label in itertools.product(("train", "val", "test"), range(classes)):
        (path := Path(folder, split, f"{split}{label}")).mkdir(parents=True)
        for index, image in enumerate(random.integers(0, 256, (count, size, size, channels), "u1")):
            Image.fromarray(image.squeeze()).save(path / f"{index}.bmp")
    return _AS_THEY_ARE | {"data.name": "random", "data.path": folder, "data.image_size": str(size)}
