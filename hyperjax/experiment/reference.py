"""What known images look like to a run, kept so that unknown ones show without its data."""

import contextlib
import io
import zipfile
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hyperjax import data, files, parallel
from hyperjax.evaluation import ood
from hyperjax.experiment import seen
from hyperjax.experiment.prepare import Plan
from hyperjax.experiment.run import Run

FILE = "reference.npz"
MOST_IMAGES = 5000


class Reference(NamedTuple):
    """The directions of some training images' features, and each score of held-out known images."""

    directions: Float[np.ndarray, "n d"]
    held_out: ood.Scores


def measure(run: Run, plan: Plan) -> Reference:
    directions, split = _directions(run, plan.dataset), plan.dataset.validation
    # Validation images of other classes than the training ones are not known images.
    if split is None or split.class_names != run.class_names or not plan.held_out.any():
        return Reference(directions, {})
    rows = np.random.default_rng(0).permutation(np.flatnonzero(plan.held_out))[:MOST_IMAGES]
    logits, features, _ = run.on_inputs(split.take(np.sort(rows)).images, "Reference")
    return Reference(directions, scores(run, logits, features, directions))


def scores(
    run: Run, logits: np.ndarray | None, features: np.ndarray, directions: np.ndarray | None
) -> ood.Scores:
    """The outlier scores of some of the run's outputs, beside the known images' `directions`."""
    raw_norm = ood.ood_scores(None, features)
    return {**ood.ood_scores(logits, _comparable(run, features), directions), **raw_norm}


def directions_of(run: Run, features: np.ndarray) -> Float[np.ndarray, "n d"]:
    return ood.directions(_comparable(run, features))


def _comparable(run: Run, features: np.ndarray) -> np.ndarray:
    """A file's columns may have any units, and the largest would decide every cosine."""
    return run.standardized(features) if run.preprocessing.takes_features else features


def write(run: Run, reference: Reference) -> None:
    content = io.BytesIO()
    arrays = {"weights": np.array(run.checksum), "directions": reference.directions}
    np.savez(content, allow_pickle=False, **arrays, **reference.held_out)
    files.write_bytes(run.workdir / FILE, content.getvalue())


def read(run: Run) -> Reference | None:
    """None on every host if any finds none for these weights, as before a run has finished."""
    found = None
    with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        arrays = dict(np.load(io.BytesIO((run.workdir / FILE).read_bytes())))
        if arrays.pop("weights") == run.checksum:
            found = Reference(arrays.pop("directions"), arrays)
    return found if all(parallel.from_every_host(found is not None)) else None


def training_directions(run: Run) -> Float[np.ndarray, "n d"] | None:
    """The stored ones; or else from the run's data, if that is at hand."""
    if stored := read(run):
        return stored.directions
    dataset = seen.own_dataset(run.workdir, run.record)
    is_everywhere = all(parallel.from_every_host(dataset is not None))
    return _directions(run, dataset) if dataset and is_everywhere else None


def _directions(run: Run, dataset: data.Dataset) -> Float[np.ndarray, "n d"]:
    features = run.on_inputs(_balanced(dataset.train).images, "Reference").features
    return directions_of(run, features).astype(np.float16)


def _balanced(split: data.Split) -> data.Split:
    """Up to `MOST_IMAGES`, taken from each class in turn, so that no class is left out."""
    if len(split.labels) <= MOST_IMAGES:
        return split
    shuffled = np.random.default_rng(0).permutation(len(split.labels))
    by_class = shuffled[np.argsort(split.labels[shuffled], kind="stable")]
    labels = split.labels[by_class]
    turns = np.arange(len(labels)) - np.searchsorted(labels, labels)
    return split.take(np.sort(by_class[np.argsort(turns, kind="stable")[:MOST_IMAGES]]))
