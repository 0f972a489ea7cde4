"""The images that a run is evaluated on: its own test set, or others that it has never seen."""

from typing import NamedTuple

import numpy as np

from hyperjax import data
from hyperjax.data.sources.memory import describe
from hyperjax.data.splitting import in_seen_group
from hyperjax.errors import UserError
from hyperjax.experiment.run.run import Run
from hyperjax.experiment.run.stored_data import data_at_hand, seen_images
from hyperjax.experiment.workdir.results import caveats
from hyperjax.hashing import digest


class ScoredData(NamedTuple):
    """The images to test on.

    Attributes:
        notes: Whole sentences on what a reader of the results must know.
        overlap: How many of its images equal a training image. Only a run's own test set has any.
    """

    split: data.Split
    taxonomy: data.Taxonomy | None
    notes: list[str]
    overlap: int = 0

    @property
    def hash(self) -> str:
        return digest(self.split.image_hashes[-1], self.split.labels)


def scored_data(run: Run, source: data.Source | None) -> ScoredData:
    """The run's own test images, perhaps moved to `source`; or else the unseen ones there."""
    if source is None:
        try:
            dataset = run.dataset()
        except UserError as error:
            raise UserError(
                f"{error}\nIf the run's data is elsewhere, or to test on the images that it has "
                "not seen, give the data as --data, or as Settings(data=...)."
            ) from None
        return _own(dataset)
    if found := data_at_hand(run.workdir, run.record, source, exact=True):
        return _own(found[0])
    try:
        return _unseen(run, source)
    except UserError:  # The readers refuse the source, but it may still hold the run's images.
        if found := data_at_hand(run.workdir, run.record, source):
            return _own(found[0])
        raise


def _own(dataset: data.Dataset) -> ScoredData:
    if dataset.test is None:
        raise UserError("The run was trained on all of its images. Give new ones as --data.")
    overlap = dataset.overlap["test"]
    notes = [f"{overlap:,} of the test images are also training images."] if overlap else []
    notes += caveats({"test_subject_overlap": dataset.subject_overlap})
    return ScoredData(dataset.test, dataset.taxonomy, notes, overlap)


def _unseen(run: Run, source: data.Source) -> ScoredData:
    split, taxonomy, is_set_apart = run.task.load_test_set(run.record, source)
    path = describe(source)
    notes = [f"Tested on {path}, which is not the data of its training."]
    if seen := seen_images(run.workdir, run.record):
        is_seen = in_seen_group(split, seen.seen)
        if is_seen.all():
            raise UserError(f"The run was trained or validated on every image in {split.origin}.")
        if is_seen.any():
            others = ", or that show the same subjects" if split.subjects else ""
            count = f"{is_seen.sum():,} images"
            notes.append(f"Left out {count} that it was trained or validated on{others}.")
            split = split.take(np.flatnonzero(~is_seen))
    elif is_set_apart:
        notes.append("Its training images are unknown, so copies of them could not be left out.")
    else:
        raise UserError(
            f"{run.workdir} has no list of its images, and its own data has moved or changed, so "
            f"it is unknown which images in {path} it was trained on. Put new images in a folder "
            "named test."
        )
    return ScoredData(split, taxonomy, notes)
