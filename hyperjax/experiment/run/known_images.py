"""What known images look like to a run, kept so that unknown ones show without its data."""

import contextlib
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from hyperjax import data, files, parallel
from hyperjax.errors import UserError
from hyperjax.evaluation import ood
from hyperjax.experiment.run.run import Run
from hyperjax.experiment.run.stored_data import data_at_hand
from hyperjax.sampling import sample_rows

FILE = "reference.npz"
MOST_IMAGES = 5000


class KnownImages(NamedTuple):
    """The directions of some training images' features, and each score of held-out known images."""

    directions: Float[np.ndarray, "n d"]
    held_out: ood.Scores


def measure(run: Run, dataset: data.Dataset, held_out: Bool[np.ndarray, " n"]) -> KnownImages:
    """`held_out` marks the validation images that no weights were trained on."""
    directions, split = _directions(run, dataset), dataset.validation
    # Validation images of other classes than the training ones are not known images.
    if split is None or split.class_names != run.class_names or not held_out.any():
        return KnownImages(directions, {})
    rows = np.sort(np.flatnonzero(held_out)[sample_rows(held_out.sum(), MOST_IMAGES, 0)])
    logits, features, _ = jax.tree.map(lambda x: x[rows], run.on_inputs(split.images))
    return KnownImages(directions, scores(run, logits, features, directions))


def scores(
    run: Run, logits: np.ndarray | None, features: np.ndarray, directions: np.ndarray | None
) -> ood.Scores:
    """The outlier scores of some of the run's outputs, beside the known images' `directions`."""
    raw_norm = ood.ood_scores(None, features)
    return {**ood.ood_scores(logits, _comparable(run, features), directions), **raw_norm}


def directions_of(run: Run, features: np.ndarray) -> Float[np.ndarray, "n d"]:
    return ood.directions(_comparable(run, features))


def _comparable(run: Run, features: np.ndarray) -> np.ndarray:
    """Standardise a file's columns, since the one with the largest unit would decide cosines."""
    return run.standardized(features) if run.preprocessing.takes_features else features


def write(run: Run, known: KnownImages) -> None:
    arrays = {"weights": run.checksum, "directions": known.directions, **known.held_out}
    files.write_arrays(run.workdir / FILE, **arrays)


def read(run: Run) -> KnownImages | None:
    """None on every host if any host has no file for these weights, as in an unfinished run."""
    found = None
    with contextlib.suppress(UserError, KeyError):
        arrays = files.read_arrays(run.workdir / FILE)
        if arrays.pop("weights") == run.checksum:
            found = KnownImages(arrays.pop("directions"), arrays)
    return found if all(parallel.from_every_host(found is not None)) else None


def training_directions(run: Run) -> Float[np.ndarray, "n d"] | None:
    """The stored directions, or else those of the run's data if that is at hand."""
    if stored := read(run):
        return stored.directions
    found = data_at_hand(run.workdir, run.record)
    is_everywhere = all(parallel.from_every_host(found is not None))
    return _directions(run, found[0]) if found and is_everywhere else None


def _directions(run: Run, dataset: data.Dataset) -> Float[np.ndarray, "n d"]:
    features = run.on_inputs(_balanced(dataset.train).images, "Reference").features
    return directions_of(run, features).astype(np.float16)


def _balanced(split: data.Split) -> data.Split:
    """Up to `MOST_IMAGES`, taken from each class in turn, so that no class is left out."""
    if len(split.labels) <= MOST_IMAGES:
        return split
    shuffled = sample_rows(len(split.labels), None, 0)
    by_class = shuffled[np.argsort(split.labels[shuffled], kind="stable")]
    labels = split.labels[by_class]
    turns = np.arange(len(labels)) - np.searchsorted(labels, labels)
    return split.take(np.sort(by_class[np.argsort(turns, kind="stable")[:MOST_IMAGES]]))
