"""The images that a run is evaluated on: its own test set, or others that it has never seen."""

from typing import NamedTuple

import numpy as np

from hyperjax import data
from hyperjax.data.sources.memory import describe
from hyperjax.data.splitting import is_among
from hyperjax.errors import UserError
from hyperjax.experiment import seen
from hyperjax.experiment.run import Run
from hyperjax.hashing import digest


class ScoredData(NamedTuple):
    """The images to test on.

    Attributes:
        source: A hash of the data that it came from.
        notes: Whole sentences on what a reader of the results must know.
        overlap: How many of its images equal a training image. Only a run's own test set has any.
    """

    split: data.Split
    taxonomy: data.Taxonomy | None
    source: str
    notes: list[str]
    overlap: int = 0


def scored_data(run: Run, source: data.Source | None) -> ScoredData:
    """The run's own test images, perhaps moved to `source`; or else the unseen ones there."""
    if source is not None:
        dataset = seen.own_dataset(run.workdir, run.record, source)
        return _own(dataset) if dataset else _unseen(run, source)
    try:
        dataset = run.dataset()
    except UserError as error:
        raise UserError(
            f"{error}\nIf the run's data is elsewhere, give it as --data, or as Settings(data=...)."
        ) from None
    if not run.record.has_data(dataset):
        raise UserError(
            f"The data has changed since {run.workdir} was trained. To test on those of its "
            "images that the run has not seen, give it as --data."
        )
    return _own(dataset)


def _own(dataset: data.Dataset) -> ScoredData:
    overlap = dataset.overlap["test"]
    notes = [f"{overlap:,} of the test images are also training images."] * bool(overlap)
    return ScoredData(dataset.test, dataset.taxonomy, dataset.contents, notes, overlap)


def _unseen(run: Run, source: data.Source) -> ScoredData:
    split, taxonomy, is_set_apart = run.task.load_test_set(run, source)
    path = describe(source)
    notes = [f"Tested on {path}, which is not the data of its training."]
    if (history := seen.read(run.workdir, run.record)) is not None:
        is_seen = is_among(split, history.seen)
        if is_seen.all():
            raise UserError(f"The run was trained or validated on every image in {split.origin}.")
        if is_seen.any():
            notes.append(f"Left out {is_seen.sum():,} images that it was trained or validated on.")
            split = split.take(np.flatnonzero(~is_seen))
    elif is_set_apart:
        notes.append("Its training images are unknown, so copies of them could not be left out.")
    else:
        raise UserError(
            f"{run.workdir} has no {seen.SEEN}, and its own data has moved or changed, so it "
            f"is unknown which images in {path} it was trained on. Put new images in a folder "
            "named test."
        )
    return ScoredData(split, taxonomy, digest(split.marks, split.labels), notes)
