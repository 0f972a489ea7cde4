"""Refusing a run that cannot work before it begins, and warning of settings with no effect."""

import math
from collections.abc import Iterable, Mapping

import jax
from absl import logging
from ml_collections import ConfigDict

from hyperjax import data, ranges
from hyperjax.config import default_config, flatten
from hyperjax.data.feeds.feed import scaled_shape
from hyperjax.data.sources.splits import listed
from hyperjax.errors import UserError
from hyperjax.experiment import registry
from hyperjax.experiment.config_values import check_values
from hyperjax.experiment.optimizer import SETTINGS, Group, has_muon
from hyperjax.experiment.run.network import backbone_of, head_of, model_keys, variable_shapes
from hyperjax.experiment.task import Task, shipped_tasks, task_of
from hyperjax.models import Network
from hyperjax.training.state import Variables

MOST_VALUES_PER_DEVICE = 2**28  # in one step's images


def check_config(config: ConfigDict) -> Task:
    check_values(config)
    task, model = task_of(config, for_training=True), config.model
    backbone_of(config, registry.configured(config, "model.backbone"))
    head_of(config, registry.configured(config, "model.head"), 2, model.curvature)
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
    if config.augment.resized_crop and config.data.fit != "crop":
        raise UserError(
            f"augment.resized_crop never trains on what data.fit={config.data.fit} shows"
        )
    if config.train.class_weight and not task.has_head:
        raise UserError(f"train.class_weight needs a head, which the task {config.task} lacks")
    if model.curvature_mode == "learned" and model.curvature == 0:
        raise UserError("a learned model.curvature must start above 0")
    return task


def check_data(task: Task, dataset: data.Dataset) -> None:
    train, shape = task.config.train, dataset.preprocessing.shape
    if (steps := task.total_steps(task.training_images)) > (most := ranges.LIMITS["train.steps"]):
        raise UserError(f"train.epochs comes to {steps:,} steps, and the limit is {most:,}")
    values = task.images_per_step * math.prod(shape) // jax.device_count()
    if values > MOST_VALUES_PER_DEVICE:
        raise UserError(
            f"a step would give each device {values:,} pixel values, and the limit is "
            f"{MOST_VALUES_PER_DEVICE:,}: lower train.batch_size or data.image_size"
        )
    if dataset.validation is None and (train.keep_best or not train.test):
        key = "train.keep_best" if train.keep_best else "train.test=False"
        raise UserError(f"{key} needs validation data: set data.validation_fraction")
    task.check_data(dataset)


def check_test_set(task: Task, dataset: data.Dataset) -> None:
    """Refuse to score a classifier on only some of its classes."""
    name = "test" if task.config.train.test else "validation"
    if not task.has_head or (split := dataset.splits.get(name)) is None:
        return
    if not (absent := split.absent_classes):
        return
    advice = "Each class needs images of two subjects or more, and one in any split of your own"
    if task.config.model.init_from:
        advice = "Give those classes test images that the run in model.init_from has not seen"
    raise UserError(
        f"The {name} images, {split.origin}, have none of the classes {listed(absent)}, so their "
        f"score would not be that of the task. {advice}. To train with no test, set "
        "data.train_on_all=True."
    )


def check_network(task: Task, network: Network, shapes: Variables, inputs: tuple[int, ...]) -> None:
    if network.norm and network.fixed_statistics != "statistics" and task.images_per_step < 2:
        raise UserError(
            "one image has no spread to standardise by: raise train.batch_size, or set "
            "model.standardize=False"
        )
    for _, scale in task.config.train.growth:  # Training would trace each size only on reaching it.
        try:
            shrunk = variable_shapes(network, scaled_shape(inputs, scale))
        except UserError as error:
            raise UserError(
                f"change the scale {scale} in train.growth, since the backbone refuses images of "
                f"that size ({error})"
            ) from None
        if jax.tree.leaves(shrunk) != jax.tree.leaves(shapes):
            raise UserError(
                "train.growth needs a backbone that takes any size, which "
                f"{task.config.model.backbone} does not"
            )


def unused_keys(config: ConfigDict) -> set[str]:
    """The keys that mean nothing with this task, this network and the other settings."""
    shipped, task, train = shipped_tasks(), task_of(config), config.train
    backbone = registry.configured(config, "model.backbone")
    is_hyperbolic = registry.configured(config, "model.head").takes("c")
    # A task of the user's own may read any key.
    of_others = {key for each in shipped for key in each.keys} if type(task) in shipped else set()
    optimizers = {train.optimizer, *(group.optimizer for group in train.groups.values())}
    used = {
        **dict.fromkeys(of_others - set(task.keys), False),
        **{f"model.{k}": k in model_keys(backbone) for k in ("dropout", "stem", "width")},
        **dict.fromkeys(["model.curvature", "model.curvature_mode"], is_hyperbolic),
        **dict.fromkeys(["train.momentum", "train.nesterov"], optimizers & {"sgd", "muon"}),
        **dict.fromkeys(["train.decay_every", "train.decay_factor"], train.schedule == "step"),
        "model.riemannian_gradient": is_hyperbolic,
        "data.crop_fraction": config.data.fit == "crop",
        "train.epochs": train.steps is None,
        "augment.alternate_flips": config.augment.flip,
        "augment.reflect": config.augment.pad,
        "train.muon_momentum": has_muon(config),
    }
    return {key for key in flatten(config) if not used.get(key, used.get(key.split(".")[0], True))}


def warn_of_unused(config: ConfigDict, keys: Iterable[str]) -> None:
    """Say which of the keys that the user has set have no effect."""
    check_values(config)
    unused = unused_keys(config)
    for key in keys:
        if key == _cancelled_scale(config):
            logging.warning("With the other settings, every %s above 0 gives the same logits.", key)
        if key in unused:
            logging.warning("%s has no effect with the other settings.", key)


def _cancelled_scale(config: ConfigDict) -> str | None:
    """The key without effect, as only √c r shapes a standardised head: r if c = 0, c if no r."""
    model = config.model
    is_curved = registry.configured(config, "model.head").takes("c") and model.curvature > 0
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
