"""Gromov's δ of features that come from no run: a file of them, or a pretrained network's."""

from typing import Any

import numpy as np
from etils import epath
from jax.tree_util import Partial

from hyperjax import data, parallel
from hyperjax.errors import UserError
from hyperjax.evaluation import evaluate_hyperbolicity
from hyperjax.experiment.run.inference import apply_to_pixels, bound_method
from hyperjax.models import Network, pretrained
from hyperjax.sampling import sample_rows

MOST_IMAGES = 15_000  # as many as the estimate's ten samples can hold


def delta_of_file(path: epath.PathLike, *, seed: int = 0) -> dict[str, Any]:
    """δ of a `.npy` array with one row of features an image."""
    try:
        with epath.Path(path).expanduser().open("rb") as file:
            features = np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {path} as a .npy array of numbers: {error}") from None
    return evaluate_hyperbolicity(features, seed=seed)


def delta_of_pretrained(weights: str, source: str, *, seed: int = 0) -> dict[str, Any]:
    """δ of a pretrained model's features on a TFDS data set, an `.npz` file or a folder."""
    extract, preprocessing = parallel.together(lambda: feature_extractor(weights))
    images, _ = parallel.together(lambda: data.load_images(source, preprocessing))
    if len(images) > MOST_IMAGES:
        images = images[sample_rows(len(images), MOST_IMAGES, seed)]
    return evaluate_hyperbolicity(apply_to_pixels(extract, images, "Features"), seed=seed)


def feature_extractor(name_or_path: str) -> tuple[Partial, data.Preprocessing]:
    """A function from images in [0, 1] to features, and how to prepare images for it."""
    model = pretrained.load(name_or_path)
    network = Network(model.backbone, None, model.mean, model.std)
    nested = {collection: {"backbone": values} for collection, values in model.variables.items()}
    inputs = data.Preprocessing(
        (model.image_size,) * 2 + (3,), model.crop_fraction, model.mean, model.std
    )
    return bound_method(network, "extract", nested), inputs
