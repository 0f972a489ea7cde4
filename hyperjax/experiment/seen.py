"""Which images have shaped a run's weights, so that none of them is ever tested on."""

import contextlib
import io
import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from etils import epath

from hyperjax import data, files
from hyperjax.data.splitting import marks_of
from hyperjax.errors import UserError
from hyperjax.experiment import parts
from hyperjax.experiment.record import IN_MEMORY, Record
from hyperjax.experiment.tasks.task import task_of
from hyperjax.hashing import Checksums

SEEN = "seen.npy"
_TRAINED = "trained.npy"  # the same without the images that were only ever validated on
_BEFORE = "{}_before.npy"  # both, of the weights that a warm start took

NOTHING = np.empty(0, np.uint64)


class History(NamedTuple):
    """The marks of the images that some weights have `seen`, and have been `trained` on."""

    seen: Checksums = NOTHING
    trained: Checksums = NOTHING

    def after(self, dataset: data.Dataset) -> "History":
        """Once they have trained on this data too."""
        seen = np.union1d(self.seen, marks_of(dataset.train, dataset.validation))
        return History(seen, np.union1d(self.trained, marks_of(dataset.train)))


def write(workdir: epath.Path, dataset: data.Dataset, before: History | None) -> None:
    for name, marks in before._asdict().items() if before else ():
        _save(workdir / _BEFORE.format(name), marks)
    history = (before or History()).after(dataset)
    _save(workdir / _TRAINED, history.trained)
    _save(workdir / SEEN, history.seen)


def read(workdir: epath.Path, record: Record) -> History | None:
    """A run of format 1 kept no checksums, but its data gives them as long as that is unchanged."""
    with contextlib.suppress(UserError):
        seen = _load(workdir / SEEN)
        return History(seen, _load(workdir / _TRAINED) if (workdir / _TRAINED).exists() else seen)
    if "task" in parts.own_code(record.config) or record.config.model.init_from:
        return None
    dataset = own_dataset(workdir, record)
    return History().after(dataset) if dataset else None


def read_before(workdir: epath.Path) -> History:
    """What a warm start's initial weights had seen."""
    return History(*(_load(workdir / _BEFORE.format(name)) for name in History._fields))


def dataset_of(workdir: epath.Path, record: Record, source: data.Source | None) -> data.Dataset:
    """Data as this run reads and splits it: its own, or else that of `source`."""
    if source is None and record.config.data.name == IN_MEMORY:
        raise UserError("The run was trained on arrays in memory, which it does not keep.")
    inherited = read_before(workdir).seen if record.config.model.init_from else None
    return task_of(record.config).dataset(source, record.earlier._replace(seen=inherited))


def own_dataset(
    workdir: epath.Path, record: Record, source: data.Source | None = None
) -> data.Dataset | None:
    """The data, if it is the very data that the run was trained on."""
    with contextlib.suppress(UserError), _quietly():
        if record.has_data(dataset := dataset_of(workdir, record, source)):
            return dataset
    return None


def _save(path: epath.Path, marks: Checksums) -> None:
    np.save(content := io.BytesIO(), marks)
    files.write_bytes(path, content.getvalue())


def _load(path: epath.Path) -> Checksums:
    try:
        return np.load(io.BytesIO(path.read_bytes()))
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"{path} is missing or damaged: {error}") from None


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
