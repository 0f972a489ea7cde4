import itertools

import jax
import numpy as np
import pytest
from PIL import Image

from hyperjax import data


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache for each test."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "hyperjax" / "decoded"


@pytest.fixture
def load():
    """`load_dataset`, with everything but the path optional."""

    def load(path=None, name="unused", **options):
        defaults = {"image_size": None, "crop_fraction": 1.0, "validation_fraction": 0.0, "seed": 0}
        return data.load_dataset(name, path and str(path), **defaults | options)

    return load


@pytest.fixture
def paint():
    """Write an image of one colour. A `speck` in its last pixel gives it some contrast."""

    def paint(path, colour=(10, 20, 30), size=(8, 8), speck=False):
        path.parent.mkdir(parents=True, exist_ok=True)
        image = Image.new("L" if isinstance(colour, int) else "RGB", size, colour)
        if speck:
            image.paste("white", (size[0] * 7 // 8, size[1] * 7 // 8, *size))
        image.save(path, "PNG")

    return paint


@pytest.fixture
def classes(paint):
    """Write class folders in which each image has a grey level of its own."""
    levels = itertools.count()

    def classes(root, names, count=5):
        for name, index in itertools.product(names, range(count)):
            paint(root / name / f"{index}.png", next(levels), speck=True)
        return root

    return classes


@pytest.fixture
def too_large_for_a_device(monkeypatch):
    """From the call on, every data set is streamed."""
    return lambda: monkeypatch.setattr("hyperjax.data.images.loading.RESIDENT_BYTES", 1)


@pytest.fixture
def run_step():
    """One step of a feed on some devices, as a global batch of NumPy arrays."""

    def run_step(feed, step, devices=1):
        stream = feed.inputs(step)
        inputs = jax.tree.map(lambda x: x.reshape(devices, -1, *x.shape[1:]), next(stream))
        stream.close()

        def batch(resident, inputs):
            batch = feed.batch(resident, inputs, jax.random.fold_in(jax.random.key(0), step))
            return batch._replace(keys=jax.random.key_data(batch.keys))

        return jax.tree.map(
            np.concatenate,
            jax.device_get(jax.pmap(batch, in_axes=(None, 0))(feed.resident, inputs)),
        )

    return run_step
