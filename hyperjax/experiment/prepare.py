"""All that a run needs before its first step, read and checked without writing anything."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from hyperjax import data, files, pytrees
from hyperjax.config import experiment_keys
from hyperjax.data.feeds.feed import scaled_shape
from hyperjax.data.splitting import is_among, marks_of
from hyperjax.errors import UserError
from hyperjax.experiment import parts, warm_start
from hyperjax.experiment.checks import check_config, check_size
from hyperjax.experiment.network import network_of, variable_shapes
from hyperjax.experiment.record import Record, read_record
from hyperjax.experiment.resolve import resolve
from hyperjax.experiment.tasks.task import Task
from hyperjax.experiment.warm_start import WarmStart
from hyperjax.experiment.workdir import check_same_experiment, default_path
from hyperjax.hashing import Checksums, digest
from hyperjax.training.step import Variables

_SETTLED = ("initial_curvature", "norm_factor", "first_format")  # at a run's first start
_SAMPLED_PIXELS = 2**21  # for a backbone that computes some of its variables from the data


@dataclasses.dataclass(frozen=True)
class Plan:
    """A run that is ready to start or to resume.

    Attributes:
        shapes: Those of the network's variables.
        given: By dotted name, the initial variables that are not random.
        inherited: The marks of the images that those have seen, in a warm start.
        has_begun: Whether the work directory already holds this run.
    """

    workdir: epath.Path
    record: Record
    task: Task
    dataset: data.Dataset
    feed: data.Feed
    shapes: Variables
    given: dict[str, np.ndarray]
    inherited: Checksums | None
    has_begun: bool
    description: str

    @property
    def steps(self) -> int:
        return self.task.total_steps(len(self.dataset.train.labels))

    @property
    def has_trained_on_validation(self) -> bool:
        """Whether the weights of a warm start may have."""
        return self.inherited is not None and self.dataset.overlap.get("validation", 0) > 0


def prepare(
    config: ConfigDict,
    workdir: epath.PathLike | None = None,
    stem: str = "runs/run",
    arrays: data.Source | None = None,
) -> Plan:
    config, model = resolve(config, arrays)
    task = check_config(config)
    warm = WarmStart.read(config.model.init_from) if config.model.init_from else None
    fingerprints = parts.hashes(parts.own_code(config))
    fingerprints |= {"model.init_from": warm.fingerprint} if warm else {}
    fingerprints |= {"model.pretrained": model.fingerprint} if model else {}
    given = _of_backbone(model.variables) if model else {}

    def read(earlier: data.Earlier | None) -> tuple[data.Dataset, Record]:
        dataset = task.dataset(arrays, earlier)
        preprocessing = dataset.preprocessing
        if model and earlier is None:
            preprocessing = dataclasses.replace(preprocessing, mean=model.mean, std=model.std)
        taxonomy, hashes = dataset.taxonomy, {"data": dataset.fingerprint} | fingerprints
        if taxonomy and (taxonomy.coarse or task.criterion.takes("taxonomy")):  # it shapes training
            hashes["data.taxonomy"] = digest(taxonomy.ancestors, taxonomy.covers)
        return dataset, Record(
            config,
            dataset.class_names,
            preprocessing,
            config.model.curvature,
            hashes,
            dataset.contents,
            dataset.first_label,
            digest(dataset.validation.marks[-1]) if dataset.validation else None,
            taxonomy,
        )

    inherited, first = (warm.seen, warm.earlier(config)) if warm else (None, None)
    fresh = None if workdir else read(first)  # the default name depends on the data
    path = files.absolute(default_path(stem, fresh[1]) if fresh else workdir or "")
    stored = read_record(path) if (path / "config.json").exists() else None
    if stored and experiment_keys(stored.config) == experiment_keys(config):
        # A run that has begun reads its data as it did then.
        is_alike = fresh and fresh[1].earlier == stored.earlier
        dataset, record = (
            fresh if fresh and is_alike else read(stored.earlier._replace(seen=inherited))
        )
        record = dataclasses.replace(record, **{name: getattr(stored, name) for name in _SETTLED})
    else:
        dataset, record = fresh or read(first)
    check_same_experiment(path, record)
    task = dataclasses.replace(task, taxonomy=dataset.taxonomy)
    _check_data(task, dataset)

    network = network_of(record)
    shapes = variable_shapes(network, record.preprocessing.shape)
    _check_growth(record, shapes)
    if hasattr(type(network.backbone), "variables_from"):
        given |= _of_backbone(network.backbone.variables_from(_sample(dataset.train, record)))
    lines = []
    if warm:
        taken = warm.take(record, flat := pytrees.flatten(shapes))
        given |= taken
        lines.append(warm_start.describe(config.model.init_from, taken, flat))
        dataset = _with_inherited_overlap(dataset, record, warm)
    feed, description = task.feed(dataset.train), "\n".join([dataset.describe(), *lines])
    return Plan(
        path, record, task, dataset, feed, shapes, given, inherited, bool(stored), description
    )


def _of_backbone(variables: Variables) -> dict[str, Any]:
    return pytrees.flatten({name: {"backbone": values} for name, values in variables.items()})


def _sample(split: data.Split, record: Record) -> np.ndarray:
    """Some training images, as the backbone gets them."""
    preprocessing = record.preprocessing
    count = math.ceil(_SAMPLED_PIXELS / math.prod(preprocessing.shape[:2]))
    rows = np.random.default_rng(record.config.seed).permutation(len(split.labels))[:count]
    return ((split.images[rows] / 255 - preprocessing.mean) / preprocessing.std).astype(np.float32)


def _check_data(task: Task, dataset: data.Dataset) -> None:
    check_size(task, len(dataset.train.labels), dataset.preprocessing.shape)
    if dataset.validation is None and task.config.train.keep_best:
        raise UserError("train.keep_best needs validation data: set data.validation_fraction")
    if dataset.validation is None and not task.config.train.test:
        raise UserError("train.test=False needs validation data: set data.validation_fraction")
    task.check_data(dataset)


def _check_growth(record: Record, shapes: Variables) -> None:
    if growth := record.config.train.growth:
        smallest = scaled_shape(record.preprocessing.shape, min(scale for _, scale in growth))
        if jax.tree.leaves(variable_shapes(network_of(record), smallest)) != jax.tree.leaves(
            shapes
        ):
            raise UserError(
                "train.growth needs a backbone that takes any size, which "
                f"{record.config.model.backbone} does not"
            )


def _with_inherited_overlap(dataset: data.Dataset, record: Record, warm: WarmStart) -> data.Dataset:
    """Count the validation images that the other run has seen, unless it held out the same."""
    if dataset.validation is None or record.validation == warm.record.validation:
        return dataset
    marks = np.union1d(marks_of(dataset.train), warm.seen)
    count = int(is_among(dataset.validation, marks).sum())
    return dataclasses.replace(dataset, overlap=dataset.overlap | {"validation": count})
