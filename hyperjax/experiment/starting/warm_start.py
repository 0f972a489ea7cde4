"""Starting a new run from the weights and the preprocessing of another."""

import dataclasses
import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from absl import logging
from ml_collections import ConfigDict

from hyperjax import data, files
from hyperjax.data.sources.splits import listed
from hyperjax.errors import UserError
from hyperjax.experiment.run.run import read_weights
from hyperjax.experiment.run.stored_data import seen_images
from hyperjax.experiment.workdir.manifest import SeenImages
from hyperjax.experiment.workdir.record import Record, read_record
from hyperjax.training import checkpoints

Flat = dict[str, np.ndarray]

# Modules that mean nothing without another, and so are taken or left with it.
_BELONGS_TO = {"gain": "head", "statistics": "head", "input_statistics": "projection"}
_INPUT_MEAN = "batch_stats.input_statistics.mean"  # of a projection that follows a frozen backbone


class WarmStart(NamedTuple):
    """The other run. Its weights are read as plain arrays, so none of its code is imported."""

    record: Record
    weights: Flat
    seen: SeenImages

    @classmethod
    def read(cls, path: str) -> "WarmStart":
        workdir = files.absolute(path)
        record = read_record(workdir)
        _, weights = read_weights(workdir, None)
        if (seen := seen_images(workdir, record)) is None:
            logging.warning(
                "It is unknown which images %s was trained on. Test only on others.", workdir
            )
        return cls(record, weights, seen or SeenImages())

    @property
    def weights_hash(self) -> str:
        return checkpoints.checksum(self.weights)

    def preprocessing(self, config: ConfigDict) -> data.Preprocessing:
        """The other run's preprocessing, at any size or crop that the new config asks for."""
        stored, size = self.record.preprocessing, config.data.image_size
        shape = (size, size, stored.shape[-1]) if size else stored.shape
        crop = stored.crop_fraction if config.data.crop_fraction == 1 else config.data.crop_fraction
        fit = stored.fit if config.data.fit == "crop" else config.data.fit
        return dataclasses.replace(stored, shape=shape, crop_fraction=crop, fit=fit)

    def take(self, record: Record, shapes: Flat) -> Flat:
        """The weights that have the same name, shape and meaning in the run of `record`."""
        taken = {
            key: self.weights[key]
            for key, leaf in shapes.items()
            if key in self.weights and self.weights[key].shape == leaf.shape
        }
        if _in("backbone", shapes) and not _in("backbone", taken):
            raise UserError(
                f"none of the backbone's weights in {record.config.model.init_from} fit this "
                f"run's. It has model.backbone={self.record.config.model.backbone}: start from "
                "its config."
            )
        if (
            record.initial_curvature != self.record.initial_curvature
        ):  # A learned c is relative to it.
            taken = _without(taken, "learned_curvature")
        if (_INPUT_MEAN in shapes) != (_INPUT_MEAN in self.weights):
            # The projection's inputs have other units now, so its outputs would be other ones.
            taken = _without(_without(taken, "projection"), "head")
        if _in("projection", shapes) - taken.keys():
            taken = _without(taken, "projection")
        if _head(record) != _head(self.record) or _in("head", shapes) - taken.keys():
            taken = _without(taken, "head")
        return taken


def describe(source: str, taken: Collection[str], everything: Collection[str]) -> str:
    """Which modules come from the other run, and which start afresh."""
    lines: dict[bool, list[str]] = {True: [], False: []}
    for module in sorted(set(map(_module_of, everything))):
        keys = _in(module, everything)
        if fresh := sorted(re.sub(r"^\w+\.", "", key) for key in keys - set(taken)):
            lines[False].append(f"the {module}" if len(fresh) == len(keys) else listed(fresh))
        if len(fresh) < len(keys):
            lines[True].append(f"the rest of the {module}" if fresh else f"the {module}")
    took, afresh = (", ".join(lines[is_taken]) or "nothing" for is_taken in (True, False))
    return f"From {source}: {took}. Starting afresh: {afresh}."


def _module_of(key: str) -> str:
    module = key.split(".")[1]
    return _BELONGS_TO.get(module, module)


def _in(module: str, keys: Collection[str]) -> set[str]:
    return {key for key in keys if _module_of(key) == module}


def _without(weights: Flat, module: str) -> Flat:
    return {key: value for key, value in weights.items() if _module_of(key) != module}


def _head(record: Record) -> tuple:
    """What gives a head's weights their meaning: its kind, its classes, its ball and its units."""
    model = record.config.model
    units = (model.clip_radius,) if model.standardize else model.feature_scale
    return model.head, record.class_names, record.initial_curvature, units
