"""Random images, for benchmarks that need no real ones."""

from pathlib import Path

import numpy as np

# Without decoding or random crops, which would measure the host's cores.
_AS_THEY_ARE = {"augment.resized_crop": "False", "data.crop_fraction": "1"}


def write_images(folder: str, count: int, size: int, classes: int) -> dict[str, str]:
    """Save a data set in `folder`, and return the settings that train on it."""
    images = np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)
    labels = np.arange(count) % classes
    np.savez(Path(folder, "train.npz"), image=images, label=labels)
    np.savez(Path(folder, "test.npz"), image=images[:1], label=labels[:1])
    return _AS_THEY_ARE | {"data.path": folder, "data.image_size": str(size)}
