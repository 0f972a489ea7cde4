"""Refusing a config that cannot run, before any work is done."""

import math
import numbers
import os
from collections.abc import Callable, Iterable
from typing import Any

import jax
from absl import logging
from ml_collections import ConfigDict

from hyperjax.config import default_config, flatten, override, type_of
from hyperjax.errors import UserError
from hyperjax.experiment.build import BACKBONES, images_per_step, total_steps
from hyperjax.models import HEADS

Rule = tuple[Callable[[Any], Any], str]


def _one_of(*choices: str) -> Rule:
    return choices.__contains__, "one of " + ", ".join(choices)


def _is_growth(stages: tuple) -> bool:
    try:
        ends = [0, *(until for until, scale in stages), 1]
        return ends == sorted(set(ends)) and all(0 < scale <= 1 for _, scale in stages)
    except (TypeError, ValueError):
        return False


_POSITIVE: Rule = (lambda x: 0 < x < math.inf, "above 0")
_NOT_NEGATIVE: Rule = (lambda x: 0 <= x < math.inf, "0 or more")
_BELOW_ONE: Rule = (lambda x: 0 <= x < 1, "at least 0 and below 1")
_UP_TO_ONE: Rule = (lambda x: 0 < x <= 1, "above 0 and at most 1")
_TWO_OR_MORE: Rule = (lambda x: x >= 2, "2 or more")

# A number that is not listed must be above 0.
_RULES: dict[str, Rule] = {
    "seed": (lambda x: 0 <= x < 2**31, "from 0 to 2**31 - 1"),
    "task": _one_of("classification", "fewshot"),
    "data.validation_fraction": _BELOW_ONE,
    "data.crop_fraction": _UP_TO_ONE,
    "data.workers": _NOT_NEGATIVE,
    "augment.pad": _NOT_NEGATIVE,
    "augment.jitter": _BELOW_ONE,
    "augment.cutout": _NOT_NEGATIVE,
    "augment.cutmix": (lambda x: 0 <= x <= 1, "from 0 to 1"),
    "model.backbone": (
        BACKBONES.fullmatch,
        "lenet, conv4, speednet, resnet18, resnet34, resnet50 or wrn-DEPTH-WIDTH, such as wrn-40-2",
    ),
    "model.stem": _one_of("small", "imagenet"),
    "model.dropout": _BELOW_ONE,
    "model.dtype": _one_of("float32", "bfloat16"),
    "model.head": _one_of(*HEADS),
    "model.curvature": _NOT_NEGATIVE,
    "model.curvature_mode": _one_of("fixed", "learned", "estimated"),
    "train.optimizer": _one_of("sgd", "adam", "muon"),
    "train.growth": (
        _is_growth,
        "pairs such as ((0.15, 0.625), (0.5, 0.75)): a rising share of the run, below 1, and a "
        "share of the image's side",
    ),
    "train.muon_momentum": _BELOW_ONE,
    "train.momentum": _BELOW_ONE,
    "train.weight_decay": _NOT_NEGATIVE,
    "train.schedule": _one_of("cosine", "linear", "constant", "step"),
    "train.warmup": _BELOW_ONE,
    "train.decay_every": _UP_TO_ONE,
    "train.label_smoothing": _BELOW_ONE,
    "train.radius_penalty": _NOT_NEGATIVE,
    "train.average_decay": _BELOW_ONE,
    "fewshot.way": _TWO_OR_MORE,
    "fewshot.train_way": _TWO_OR_MORE,
}


_ACCEPTED: dict[type, Any] = {
    int: numbers.Integral,
    float: numbers.Real,
    str: str | os.PathLike,
    bool: bool | int,
    tuple: tuple,
}

# A whole number that is not listed may be up to 2**31 - 1.
LIMITS = {
    "data.workers": 1024,
    "augment.pad": 4096,
    "augment.cutout": 4096,
    "model.width": 1024,
    "model.feature_dim": 65_536,
    "train.steps": 10_000_000,
    "train.batch_size": 65_536,
    "train.steps_per_dispatch": 1000,
    "fewshot.validation_episodes": 1_000_000,
    "fewshot.test_episodes": 1_000_000,
}
MOST_VALUES_PER_DEVICE = 2**28  # in one step's images
DEEPEST, WIDEST = 1000, 32  # of a WideResNet


def check_config(config: ConfigDict) -> None:
    check_values(config)
    _check_combinations(config)


def check_values(config: ConfigDict, limits: bool = True) -> None:
    values, defaults = flatten(config), flatten(default_config())
    override(default_config(), values)  # names any key that a config file made up
    for key, value in values.items():
        if value is None:
            if defaults[key] is not None and key != "model.clip_radius":
                raise UserError(f"{key} cannot be None")
        elif value == "":  # an unset shell variable, more likely than not
            raise UserError(f"{key} is empty")
        elif not isinstance(value, _ACCEPTED[type_of(key)]):
            raise UserError(f"{key} cannot be {value!r}")
        elif key in _RULES or type(value) in (int, float):
            holds, expected = _RULES.get(key, _POSITIVE)
            if not holds(value):
                raise UserError(f"{key} must be {expected}, not {value!r}")
            if limits and type(value) is int and value > (most := LIMITS.get(key, 2**31 - 1)):
                raise UserError(f"{key} must be at most {most:,}, not {value:,}")


def check_size(config: ConfigDict, training_images: int, shape: tuple[int, ...]) -> None:
    """The limits that depend on the data."""
    if (steps := total_steps(config, training_images)) > (most := LIMITS["train.steps"]):
        raise UserError(f"train.epochs comes to {steps:,} steps, and the limit is {most:,}")
    values = images_per_step(config) * math.prod(shape) // jax.device_count()
    if values > MOST_VALUES_PER_DEVICE:
        raise UserError(
            f"a step would give each device {values:,} pixel values, and the limit is "
            f"{MOST_VALUES_PER_DEVICE:,}: lower train.batch_size or data.image_size"
        )


def warn_of_unused(config: ConfigDict, keys: Iterable[str]) -> None:
    """Say which of the keys that the user has set mean nothing to this task or backbone."""
    backbone, fewshot = str(config.model.backbone), config.task == "fewshot"
    used = {
        "train.epochs": config.train.steps is None,
        "train.batch_size": not fewshot,
        "data.validation_fraction": not fewshot,
        "model.dropout": backbone.startswith("wrn"),
        "model.stem": backbone.startswith("resnet"),
        "model.width": backbone.startswith(("resnet", "conv4", "speednet")),
        "augment.alternate_flips": config.augment.flip,
        "augment.reflect": config.augment.pad,
        "train.ball_rate_scale": config.model.head == "poincare" and not fewshot,
        "train.muon_learning_rate": config.train.optimizer == "muon",
        "train.muon_momentum": config.train.optimizer == "muon",
    }
    for key in keys:
        if not used.get(key, fewshot or not key.startswith("fewshot.")):
            logging.warning("%s has no effect with the other settings.", key)


def _check_combinations(config: ConfigDict) -> None:
    model, fewshot = config.model, config.task == "fewshot"
    if not fewshot and config.train.batch_size % jax.device_count():
        raise UserError(
            f"train.batch_size is {config.train.batch_size}, "
            f"which does not divide over {jax.device_count()} devices"
        )
    if fewshot and model.head not in ("poincare", "linear"):
        raise UserError("a few-shot model.head is poincare, or linear for Euclidean prototypes")
    if fewshot and config.augment.cutmix:
        raise UserError("augment.cutmix mixes labels, which a few-shot episode cannot use")
    if fewshot and config.augment.alternate_flips:
        raise UserError("augment.alternate_flips needs epochs, which few-shot training lacks")
    if config.train.growth and model.backbone == "lenet":
        raise UserError("train.growth needs a backbone that takes any size, which lenet does not")
    if model.backbone.startswith("wrn"):
        depth, width = map(int, model.backbone.split("-")[1:])
        if depth > DEEPEST or width > WIDEST:
            raise UserError(
                f"a WideResNet may be up to wrn-{DEEPEST}-{WIDEST}, not {model.backbone}"
            )
    if model.sphere and model.clip_radius is None:
        raise UserError("model.sphere needs a radius: set model.clip_radius")
    if model.curvature_mode == "learned" and model.curvature == 0:
        raise UserError("a learned model.curvature must start above 0")
    if model.pretrained and not model.backbone.startswith("resnet"):
        raise UserError(f"model.pretrained loads ResNets, but model.backbone is {model.backbone}")
