"""The three ways in which a run starts: anew, from another run's weights, or from a checkpoint."""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from hyperjax import data, files, pytrees
from hyperjax.config import experiment_keys
from hyperjax.data.splitting import is_among
from hyperjax.experiment import optimizer, registry
from hyperjax.experiment.run.frozen_backbone import split_off
from hyperjax.experiment.run.network import for_training, network_of, variable_shapes
from hyperjax.experiment.run.stored_data import listed_data
from hyperjax.experiment.starting import checks
from hyperjax.experiment.starting.plan import Plan
from hyperjax.experiment.starting.resolve import resolve
from hyperjax.experiment.starting.warm_start import WarmStart, describe
from hyperjax.experiment.task import Task
from hyperjax.experiment.workdir.lock import check_same_experiment, default_path
from hyperjax.experiment.workdir.manifest import Manifest
from hyperjax.experiment.workdir.record import Record, read_record
from hyperjax.hashing import digest
from hyperjax.models.pretrained import Pretrained
from hyperjax.sampling import sample_rows
from hyperjax.training.checkpoints import saved_steps
from hyperjax.training.state import Variables

_SAMPLED_PIXELS = 2**21  # for a backbone that computes some of its variables from the data


class _Start(NamedTuple):
    record: Record
    dataset: data.Dataset
    manifest: Manifest
    warm: WarmStart | None = None
    is_resumed: bool = False


def prepare(
    config: ConfigDict,
    workdir: epath.PathLike | None = None,
    stem: str = "runs/run",
    arrays: data.Source | None = None,
) -> Plan:
    """Read and check all that the run needs, without writing anything."""
    config, pretrained = resolve(config, arrays)
    task = checks.check_config(config)
    hashes = registry.source_hashes(registry.own_code(config))
    hashes |= {"model.pretrained": pretrained.fingerprint} if pretrained else {}

    if workdir and _can_resume(path := files.absolute(workdir), config):
        start = _resumed(path, task, arrays, hashes)
    else:
        if config.model.init_from:
            start = _warm_started(task, arrays, hashes)
        else:
            start = _new(task, arrays, hashes, pretrained)
        path = files.absolute(workdir or default_path(stem, start.record))  # named after the data
        if _can_resume(path, config):
            start = _resumed(path, task, arrays, start.record.hashes, start.dataset)
    check_same_experiment(path, start.record)
    return _plan(path, task, start, pretrained)


def _new(
    task: Task, arrays: data.Source | None, hashes: dict[str, str], pretrained: Pretrained | None
) -> _Start:
    dataset = task.dataset(arrays)
    if pretrained:
        inputs = dataclasses.replace(
            dataset.preprocessing, mean=pretrained.mean, std=pretrained.std
        )
        dataset = dataclasses.replace(dataset, preprocessing=inputs)
    record = _record(task, dataset, task.config.model.curvature, hashes)
    return _Start(record, dataset, Manifest.of(dataset))


def _warm_started(task: Task, arrays: data.Source | None, hashes: dict[str, str]) -> _Start:
    model, warm = task.config.model, WarmStart.read(task.config.model.init_from)
    dataset = task.dataset(arrays, warm.preprocessing(task.config), warm.seen.seen)
    c = warm.record.initial_curvature if model.curvature_mode == "estimated" else model.curvature
    record = _record(task, dataset, c, hashes | {"model.init_from": warm.weights_hash})
    return _Start(record, dataset, Manifest.of(dataset, warm.seen), warm)


def _resumed(
    workdir: epath.Path,
    task: Task,
    arrays: data.Source | None,
    hashes: dict[str, str],
    already_read: data.Dataset | None = None,
) -> _Start:
    stored, key = read_record(workdir), "model.init_from"
    if (first := task.config[key]) and key not in hashes:  # That run may have been deleted since.
        exists = files.absolute(first).exists()
        hashes = hashes | {
            key: WarmStart.read(first).weights_hash if exists else stored.hashes[key]
        }
    dataset, manifest = listed_data(workdir, stored, task, arrays, already_read)
    record = _record(task, dataset, stored.initial_curvature, hashes)
    return _Start(record, dataset, manifest, is_resumed=True)


def _can_resume(workdir: epath.Path, config: ConfigDict) -> bool:
    if not ((workdir / "config.json").exists() and saved_steps(workdir / "checkpoints")):
        return False
    return experiment_keys(read_record(workdir).config) == experiment_keys(config)


def _record(task: Task, dataset: data.Dataset, c: float, hashes: dict[str, str]) -> Record:
    taxonomy, hashes = dataset.taxonomy, hashes | {"data": dataset.data_hash}
    if taxonomy and (taxonomy.coarse or task.criterion.takes("taxonomy")):  # It shapes training.
        hashes["data.taxonomy"] = digest(taxonomy.ancestors, taxonomy.covers)
    inputs, classes = dataset.preprocessing, dataset.class_names
    return Record(task.config, classes, inputs, c, hashes, dataset.first_label, taxonomy)


def _plan(workdir: epath.Path, task: Task, start: _Start, pretrained: Pretrained | None) -> Plan:
    record, dataset, manifest, warm, is_resumed = start
    config, count = record.config, len(dataset.train.labels)
    if dataset.validation and config.model.init_from:  # The first run may have trained on them.
        overlap = int(is_among(dataset.validation, manifest.seen.trained).sum())
        dataset = dataclasses.replace(dataset, overlap=dataset.overlap | {"validation": overlap})
    counts = np.bincount(dataset.train.labels)
    task = dataclasses.replace(task, taxonomy=dataset.taxonomy, class_counts=counts)
    checks.check_data(task, dataset)
    if not is_resumed:
        checks.check_test_set(task, dataset)
    network = network_of(record, task.has_head)
    shapes = variable_shapes(network, record.preprocessing.shape)
    checks.check_network(task, network, shapes, record.preprocessing.shape)
    trained = split_off(shapes)[1] if config.model.freeze_backbone else shapes
    groups = optimizer.groups(config, trained["params"])
    checks.warn_of_idle_settings(config, groups, network)
    update = optimizer.optimizer(config, groups, task.total_steps(count))
    task = dataclasses.replace(task, network=for_training(network, config), optimizer=update)

    given, to_estimate, description = {}, set(), dataset.describe()
    if not is_resumed:
        given = _backbone_variables(network.backbone, pretrained, dataset, config.seed)
        if warm:
            given |= (taken := warm.take(record, flat := pytrees.flatten(shapes)))
            description += "\n" + describe(config.model.init_from, taken, flat)
        if network.fixed_statistics and f"batch_stats.{network.fixed_statistics}.mean" not in given:
            to_estimate.add("statistics")
        if config.model.curvature_mode == "estimated" and not warm:
            to_estimate.add("curvature")
    planned = dataset, manifest, task.feed(dataset.train), task, network, shapes, groups
    return Plan(workdir, record, *planned, given, to_estimate, description)


def _backbone_variables(
    backbone: Any, pretrained: Pretrained | None, dataset: data.Dataset, seed: int
) -> dict[str, np.ndarray]:
    """The backbone's variables that are pretrained, or that it computes from training images."""

    def flat(variables: Variables) -> dict[str, np.ndarray]:
        return pytrees.flatten({name: {"backbone": values} for name, values in variables.items()})

    given, inputs = flat(pretrained.variables if pretrained else {}), dataset.preprocessing
    if hasattr(type(backbone), "variables_from"):
        count = math.ceil(_SAMPLED_PIXELS / math.prod(inputs.shape[:2]))
        images = dataset.train.images[sample_rows(len(dataset.train.labels), count, seed)]
        given |= flat(
            backbone.variables_from(np.float32((images / 255 - inputs.mean) / inputs.std))
        )
    return given
