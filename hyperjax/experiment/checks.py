"""Refusing a config that cannot run, before any work is done."""

import math
from collections.abc import Iterable, Mapping

import jax
from absl import logging
from ml_collections import ConfigDict

from hyperjax import ranges
from hyperjax.config import default_config, flatten
from hyperjax.errors import UserError
from hyperjax.experiment import network
from hyperjax.experiment.optimizer import SETTINGS, Group, has_muon
from hyperjax.experiment.tasks.task import Task, shipped_tasks, task_of
from hyperjax.experiment.values import check_values
from hyperjax.models import Network

MOST_VALUES_PER_DEVICE = 2**28  # in one step's images


def check_config(config: ConfigDict) -> Task:
    check_values(config)
    task, model = task_of(config), config.model
    network.backbone_of(config)
    network.head_of(config, 2, model.curvature)
    task.criterion.bind("outputs", "targets", c=None, taxonomy=None)
    task.check()
    if model.sphere and model.clip_radius is None:
        raise UserError("model.sphere needs a radius: set model.clip_radius")
    for key in ("model.feature_scale", "train.radius_penalty"):
        if model.standardize and config[key] != default_config()[key]:
            raise UserError(
                f"standardising the features would cancel {key}. Leave that out, or set "
                "model.standardize=False and tune the head's rates. For the papers' whole method, "
                "start from hyperjax.configs.paper_config()."
            )
    if model.curvature_mode == "learned" and model.curvature == 0:
        raise UserError("a learned model.curvature must start above 0")
    return task


def check_size(task: Task, training_images: int, shape: tuple[int, ...]) -> None:
    """The limits that depend on the data."""
    if (steps := task.total_steps(training_images)) > (most := ranges.LIMITS["train.steps"]):
        raise UserError(f"train.epochs comes to {steps:,} steps, and the limit is {most:,}")
    values = task.images_per_step * math.prod(shape) // jax.device_count()
    if values > MOST_VALUES_PER_DEVICE:
        raise UserError(
            f"a step would give each device {values:,} pixel values, and the limit is "
            f"{MOST_VALUES_PER_DEVICE:,}: lower train.batch_size or data.image_size"
        )


def warn_of_unused(config: ConfigDict, keys: Iterable[str]) -> None:
    """Say which of the keys that the user has set mean nothing to this task or backbone."""
    check_values(config)
    shipped, task = shipped_tasks(), task_of(config)
    # A task of the user's own may read any key.
    of_others = {key for each in shipped for key in each.keys} if type(task) in shipped else set()
    used = {
        **dict.fromkeys(of_others - set(task.keys), False),
        **{f"model.{k}": k in network.model_keys(config) for k in ("dropout", "stem", "width")},
        "train.epochs": config.train.steps is None,
        "augment.alternate_flips": config.augment.flip,
        "augment.reflect": config.augment.pad,
        "train.muon_momentum": has_muon(config),
    }
    for key in keys:
        if key == _cancelled_scale(config):
            logging.warning("With the other settings, every %s above 0 gives the same logits.", key)
        if not used.get(key, used.get(key.split(".")[0], True)):
            logging.warning("%s has no effect with the other settings.", key)


def _cancelled_scale(config: ConfigDict) -> str | None:
    """Only √c r shapes a standardised head, so r does not if c is 0, nor c if there is no r."""
    model = config.model
    is_curved = network.is_hyperbolic(config) and model.curvature > 0
    if not model.standardize or is_curved == (model.clip_radius is not None):
        return None
    return "model.curvature" if is_curved else "model.clip_radius"


def warn_of_idle_settings(config: ConfigDict, table: Mapping[str, Group], built: Network) -> None:
    """Say which settings of training have left their defaults, but reach no parameter."""
    used = {
        key
        for group in table.values()
        for setting, key in group.keys.items()
        if (group.optimizer, setting) != ("muon", "weight_decay")
    }
    for key, default in flatten(default_config()).items():
        is_changed = key.endswith(SETTINGS) and config[key] not in (default, None)
        # A frozen backbone's rate is kept for when it trains.
        if is_changed and key not in used and ("backbone" in table or "backbone" not in key):
            logging.warning("%s reaches no parameter: see the table of optimiser groups.", key)
    is_set = config.train.head_penalty not in (0, default_config().train.head_penalty)
    if is_set and not built.trains_head_alone:
        logging.warning("train.head_penalty has no effect unless a standardised head trains alone.")
