"""A run's own data, as its list of images describes it."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator

from etils import epath

from hyperjax import data
from hyperjax.data.listed import ListedSplit, find_listed
from hyperjax.data.preprocessing import assemble, resize
from hyperjax.errors import UserError
from hyperjax.experiment.task import Task, task_of
from hyperjax.experiment.workdir import migrations
from hyperjax.experiment.workdir.manifest import Manifest, SeenImages
from hyperjax.experiment.workdir.record import IN_MEMORY, Record

logger = logging.getLogger("hyperjax.data")


def listed_data(
    workdir: epath.Path,
    record: Record,
    task: Task,
    source: data.Source | None = None,
    already_read: data.Dataset | None = None,
    exact: bool = False,
) -> tuple[data.Dataset, Manifest]:
    """The run's images and labels, from `source` or else from where the task's config says.

    The readers nearly always give what the list says, and then their cache serves. Otherwise the
    images are found by their checksums, unless the data must be `exact`ly that of the run.
    """
    settings, inputs = task.config.data, record.preprocessing
    if (source := source or settings.path) is None and settings.name == IN_MEMORY:
        raise UserError("The run was trained on arrays in memory, which it does not keep.")
    read = functools.partial(task.dataset, source, inputs)
    if (manifest := Manifest.read(workdir)) is None:
        own_reader = None if type(task).load_data is Task.load_data else read
        return migrations.list_images(workdir, task.config, inputs, source, own_reader)
    try:
        is_usable = already_read and already_read.preprocessing == inputs
        dataset = already_read if already_read and is_usable else read(manifest.inherited)
        if not manifest.describes(dataset):
            raise UserError("It now reads as other images, labels or splits.")
    except UserError as change:
        if exact:
            raise
        dataset = _found(manifest, record, task, source)
        logger.warning("The run keeps to its own list of images, and not to the data. %s", change)
    else:  # The files or the classes may have new names.
        splits = {name: ListedSplit.of(split) for name, split in dataset.splits.items()}
        manifest = manifest._replace(splits=splits)
    return dataclasses.replace(dataset, data_hash=record.hashes["data"]), manifest


def _found(manifest: Manifest, record: Record, task: Task, source: data.Source) -> data.Dataset:
    settings, inputs = task.config.data, record.preprocessing
    found = resize(
        find_listed(manifest.splits, settings.name, source, inputs, settings.tfds_dir), inputs
    )
    dataset = assemble((found["train"], found.get("validation"), found.get("test")), inputs, "")
    return dataclasses.replace(dataset, taxonomy=record.taxonomy, first_label=record.first_label)


def data_at_hand(
    workdir: epath.Path, record: Record, source: data.Source | None = None, exact: bool = False
) -> tuple[data.Dataset, Manifest] | None:
    """Like `listed_data`, but silent, and None if the run's images are not there."""
    with contextlib.suppress(UserError), _without_warnings():
        return listed_data(workdir, record, task_of(record.config), source, exact=exact)
    return None


def seen_images(workdir: epath.Path, record: Record) -> SeenImages | None:
    """The images that shaped the run's weights, if known. No code of the user's is imported."""
    if manifest := Manifest.read(workdir):
        return manifest.seen
    # The data gives hashes of the images' own pixels, which an older run did not keep.
    if ":" not in record.config.task and (found := data_at_hand(workdir, record)):
        return found[1].seen
    if seen := migrations.seen_images(workdir):
        logger.warning(
            "Images of %s are known only in their old files or at their old size.", workdir
        )
    return seen


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
