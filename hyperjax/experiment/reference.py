"""What known images look like to a run, kept so that unknown ones show without its data."""

import contextlib
import io
import zipfile
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hyperjax import data, files, parallel
from hyperjax.data.splitting import is_among, marks_of
from hyperjax.evaluation import ood
from hyperjax.experiment import seen
from hyperjax.experiment.run import Run

FILE = "reference.npz"
MOST_IMAGES = 5000


class Reference(NamedTuple):
    """The directions of some training images' features, and each score of held-out known images."""

    directions: Float[np.ndarray, "n d"]
    held_out: ood.Scores


def measure(run: Run, dataset: data.Dataset, inherited: bool = False) -> Reference:
    """`inherited` says that initial weights were trained on the validation images."""
    features = run.on_inputs(_balanced(dataset.train).images, "Reference").features
    directions = ood.directions(features).astype(np.float16)
    if (split := dataset.validation) is None or inherited:
        return Reference(directions, {})
    if not len(rows := np.flatnonzero(~is_among(split, marks_of(dataset.train)))):
        return Reference(directions, {})
    rows = np.random.default_rng(0).permutation(rows)[:MOST_IMAGES]
    logits, features, _ = run.on_inputs(split.take(np.sort(rows)).images, "Reference")
    return Reference(directions, ood.ood_scores(logits, features, directions))


def write(run: Run, reference: Reference) -> None:
    content = io.BytesIO()
    arrays = {"weights": np.array(run.checksum), "directions": reference.directions}
    np.savez(content, allow_pickle=False, **arrays, **reference.held_out)
    files.write_bytes(run.workdir / FILE, content.getvalue())


def of(run: Run) -> Reference | None:
    """The stored one; or else, for a run that has none, one from its data if that is at hand."""
    with contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        arrays = dict(np.load(io.BytesIO((run.workdir / FILE).read_bytes())))
        if arrays.pop("weights") == run.checksum:
            return Reference(arrays.pop("directions"), arrays)
    dataset = seen.own_dataset(run.workdir, run.record)
    if all(parallel.from_every_host(dataset is not None)) and dataset:
        return measure(run, dataset, inherited=bool(run.config.model.init_from))
    return None


def _balanced(split: data.Split) -> data.Split:
    """Up to `MOST_IMAGES`, taken from each class in turn, so that no class is left out."""
    if len(split.labels) <= MOST_IMAGES:
        return split
    shuffled = np.random.default_rng(0).permutation(len(split.labels))
    by_class = shuffled[np.argsort(split.labels[shuffled], kind="stable")]
    labels = split.labels[by_class]
    turns = np.arange(len(labels)) - np.searchsorted(labels, labels)
    return split.take(np.sort(by_class[np.argsort(turns, kind="stable")[:MOST_IMAGES]]))
