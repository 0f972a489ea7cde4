"""The images that a run is evaluated on: its own test set, or others that it has never seen."""

import contextlib
import io
import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from etils import epath

from hyperjax import data, files
from hyperjax.config import override
from hyperjax.data.splitting import is_among, marks_of
from hyperjax.errors import UserError
from hyperjax.experiment import build
from hyperjax.experiment.run import Run
from hyperjax.hashing import digest

SEEN = "seen.npy"


class ScoredData(NamedTuple):
    """The images to test on.

    Attributes:
        source: A hash of the data that it came from.
        notes: Whole sentences on what a reader of the results must know.
        overlap: How many of its images equal a training image. Only a run's own test set has any.
    """

    split: data.Split
    superclasses: np.ndarray | None
    source: str
    notes: list[str]
    overlap: int = 0


def record_seen(workdir: epath.Path, dataset: data.Dataset) -> None:
    """Keep checksums of the images that shape the weights, so that none is ever tested on."""
    np.save(content := io.BytesIO(), marks_of(dataset.train, dataset.validation))
    files.write_bytes(workdir / SEEN, content.getvalue())


def scored_data(run: Run, path: str | None) -> ScoredData:
    """The run's own test images, perhaps moved to `path`; or else the unseen ones there."""
    if path is None:
        try:
            dataset = run.dataset()
        except UserError as error:
            raise UserError(f"{error}\nIf the run's data has moved, give it as --data.") from None
        if not run.record.has_data(dataset):
            raise UserError(
                f"The data has changed since {run.workdir} was trained. To test on those of its "
                "images that the run has not seen, give it as --data."
            )
        return _own(dataset)
    with contextlib.suppress(UserError), _quietly():
        if run.record.has_data(dataset := run.dataset(path)):
            return _own(dataset)
    return _unseen(run, path)


def _own(dataset: data.Dataset) -> ScoredData:
    overlap = dataset.overlap["test"]
    notes = [f"{overlap:,} of the test images are also training images."] * bool(overlap)
    return ScoredData(dataset.test, dataset.superclasses, dataset.contents, notes, overlap)


def _unseen(run: Run, path: str) -> ScoredData:
    if run.is_fewshot:
        config, earlier = override(run.config, {"data.path": path}), data.Earlier(run.preprocessing)
        split, superclasses, is_set_apart = build.dataset(config, earlier).test, None, True
    else:
        split, superclasses, is_set_apart = data.load_test_set(
            path, run.preprocessing, run.class_names, run.record.first_label
        )
    notes = [f"Tested on {path}, which is not the data of its training."]
    if (seen := _seen(run)) is not None:
        is_seen = is_among(split, seen)
        if is_seen.all():
            raise UserError(f"The run was trained or validated on every image in {split.origin}.")
        if is_seen.any():
            notes.append(f"Left out {is_seen.sum():,} images that it was trained or validated on.")
            split = split.take(np.flatnonzero(~is_seen))
    elif is_set_apart:
        notes.append("Its training images are unknown, so copies of them could not be left out.")
    else:
        raise UserError(
            f"{run.workdir} has no {SEEN}, and its own data has moved or changed, so it is unknown "
            f"which images in {path} it was trained on. Put new images in a folder named test."
        )
    return ScoredData(split, superclasses, digest(split.marks, split.labels), notes)


def _seen(run: Run) -> np.ndarray | None:
    """A run of format 1 kept no checksums, but its data gives them as long as that is unchanged."""
    with contextlib.suppress(OSError, ValueError, EOFError):
        return np.load(io.BytesIO((run.workdir / SEEN).read_bytes()))
    with contextlib.suppress(UserError), _quietly():
        if run.record.has_data(dataset := run.dataset()):
            return marks_of(dataset.train, dataset.validation)
    return None


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """For a reading that is only a trial, whose warnings would mislead."""
    logger = logging.getLogger("hyperjax.data")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
