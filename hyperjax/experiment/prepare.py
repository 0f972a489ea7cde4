"""All that a run needs before its first step, read and checked without writing anything."""

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from hyperjax import data, files, pytrees
from hyperjax.config import experiment_keys
from hyperjax.data.feeds.feed import scaled_shape
from hyperjax.data.splitting import is_among
from hyperjax.errors import UserError
from hyperjax.experiment import optimizer, parts, seen, warm_start
from hyperjax.experiment.checks import check_config, check_size, warn_of_idle_settings
from hyperjax.experiment.frozen import split_off
from hyperjax.experiment.network import network_of, variable_shapes
from hyperjax.experiment.record import Record, read_record
from hyperjax.experiment.resolve import resolve
from hyperjax.experiment.tasks.task import Task
from hyperjax.experiment.warm_start import WarmStart
from hyperjax.experiment.workdir import check_same_experiment, default_path
from hyperjax.hashing import digest
from hyperjax.models.pretrained import Pretrained
from hyperjax.training.checkpoints import saved_steps
from hyperjax.training.step import Variables

_SETTLED = ("initial_curvature", "first_format")  # at a run's first start
_SAMPLED_PIXELS = 2**21  # for a backbone that computes some of its variables from the data


@dataclasses.dataclass(frozen=True)
class Plan:
    """A run that is ready to start or to resume.

    Attributes:
        shapes: Those of the network's variables.
        given: By dotted name, the initial variables that are not random.
        before: In a warm start, the images that those variables have seen.
        to_estimate: Which of "statistics" and "curvature" are yet to be measured on the features.
    """

    workdir: epath.Path
    record: Record
    task: Task
    dataset: data.Dataset
    feed: data.Feed
    shapes: Variables
    given: dict[str, np.ndarray]
    before: seen.History | None
    to_estimate: set[str]
    description: str

    @property
    def steps(self) -> int:
        return self.task.total_steps(len(self.dataset.train.labels))

    @property
    def groups(self) -> dict[str, optimizer.Group]:
        config = self.record.config
        trained = split_off(self.shapes)[1] if config.model.freeze_backbone else self.shapes
        return optimizer.groups(config, trained["params"])

    @property
    def held_out(self) -> np.ndarray:
        """Which validation images no weights were ever trained on."""
        assert self.dataset.validation is not None
        history = (self.before or seen.History()).after(self.dataset)
        return ~is_among(self.dataset.validation, history.trained)


def prepare(
    config: ConfigDict,
    workdir: epath.PathLike | None = None,
    stem: str = "runs/run",
    arrays: data.Source | None = None,
) -> Plan:
    config, model = resolve(config, arrays)
    task = check_config(config)
    fingerprints = parts.hashes(parts.own_code(config))
    fingerprints |= {"model.pretrained": model.fingerprint} if model else {}
    warm, before, source = _warm_start(config, files.absolute(workdir) if workdir else None)
    read = functools.partial(_read, task, arrays, model, fingerprints | source)

    first = warm.earlier(config) if warm else None
    fresh = None if workdir else read(first)  # the default name depends on the data
    path = files.absolute(default_path(stem, fresh[1]) if fresh else workdir or "")
    if stored := _begun(path, config):  # it reads its data as it did then
        earlier = stored.earlier._replace(seen=before.seen if before else None)
        dataset, record = fresh if fresh and fresh[1].earlier == stored.earlier else read(earlier)
        record = dataclasses.replace(record, **{name: getattr(stored, name) for name in _SETTLED})
    else:
        dataset, record = fresh or read(first)
        record = warm.settle(record) if warm else record
    check_same_experiment(path, record)
    task = dataclasses.replace(task, taxonomy=dataset.taxonomy)
    _check_data(task, dataset)

    network = network_of(record)
    if network.norm and network.fixed_statistics != "statistics" and task.images_per_step < 2:
        raise UserError(
            "one image has no spread to standardise by: raise train.batch_size, or set "
            "model.standardize=False"
        )
    shapes = variable_shapes(network, record.preprocessing.shape)
    _check_growth(record, shapes)
    given = _of_backbone(model.variables) if model else {}
    if hasattr(type(network.backbone), "variables_from"):
        given |= _of_backbone(network.backbone.variables_from(_sample(dataset.train, record)))
    to_estimate = set()
    if network.fixed_statistics and not saved_steps(path / "checkpoints"):
        to_estimate.add("statistics")
    if config.model.curvature_mode == "estimated" and not (warm or stored):
        to_estimate.add("curvature")
    feed = task.feed(dataset.train)
    plan = Plan(path, record, task, dataset, feed, shapes, given, before, to_estimate, "")
    if before and dataset.validation:
        overlap = dataset.overlap | {"validation": int(np.sum(~plan.held_out))}
        dataset = dataclasses.replace(dataset, overlap=overlap)
    plan = dataclasses.replace(plan, dataset=dataset, description=dataset.describe())
    warn_of_idle_settings(config, plan.groups, network)
    return _with_weights_of(warm, plan) if warm else plan


def _begun(workdir: epath.Path, config: ConfigDict) -> Record | None:
    """The record in `workdir`, if it has this config."""
    stored = read_record(workdir) if (workdir / "config.json").exists() else None
    return stored if stored and experiment_keys(stored.config) == experiment_keys(config) else None


def _warm_start(
    config: ConfigDict, workdir: epath.Path | None
) -> tuple[WarmStart | None, seen.History | None, dict[str, str]]:
    """The other run, what it has seen, and its fingerprint. It may go after a checkpoint."""
    key = "model.init_from"
    if not config[key]:
        return None, None, {}
    stored = workdir and saved_steps(workdir / "checkpoints") and _begun(workdir, config)
    if workdir and stored and not files.absolute(config[key]).exists():
        return None, seen.read_before(workdir), {key: stored.fingerprints[key]}
    warm = WarmStart.read(config[key])
    return warm, warm.history, {key: warm.fingerprint}


def _with_weights_of(warm: WarmStart, plan: Plan) -> Plan:
    record, flat = plan.record, pytrees.flatten(plan.shapes)
    taken = warm.take(record, flat)
    line = warm_start.describe(record.config.model.init_from, taken, flat)
    plan = dataclasses.replace(
        plan, given=plan.given | taken, description=f"{plan.description}\n{line}"
    )
    if f"batch_stats.{network_of(record).fixed_statistics}.mean" in taken:
        return dataclasses.replace(plan, to_estimate=set())
    return plan


def _read(
    task: Task,
    arrays: data.Source | None,
    model: Pretrained | None,
    fingerprints: dict[str, str],
    earlier: data.Earlier | None,
) -> tuple[data.Dataset, Record]:
    """The data, and the record of a new run on it."""
    dataset = task.dataset(arrays, earlier)
    preprocessing = dataset.preprocessing
    if model and earlier is None:
        preprocessing = dataclasses.replace(preprocessing, mean=model.mean, std=model.std)
    taxonomy, hashes = dataset.taxonomy, {"data": dataset.fingerprint} | fingerprints
    if taxonomy and (taxonomy.coarse or task.criterion.takes("taxonomy")):  # it shapes training
        hashes["data.taxonomy"] = digest(taxonomy.ancestors, taxonomy.covers)
    config, about_data = task.config, (dataset.contents, dataset.first_label, taxonomy)
    return dataset, Record(
        config, dataset.class_names, preprocessing, config.model.curvature, hashes, *about_data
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
    """Each size now, since a later one is first traced when training reaches it."""
    for _, scale in record.config.train.growth:
        shape = scaled_shape(record.preprocessing.shape, scale)
        try:
            shrunk = variable_shapes(network_of(record), shape)
        except UserError as error:
            raise UserError(
                f"change the scale {scale} in train.growth, since the backbone refuses images of "
                f"that size ({error})"
            ) from None
        if jax.tree.leaves(shrunk) != jax.tree.leaves(shapes):
            raise UserError(
                "train.growth needs a backbone that takes any size, which "
                f"{record.config.model.backbone} does not"
            )
