"""The values that each setting may take, for a whole config and for the functions that get one."""

import math
from collections.abc import Callable
from typing import Any

from hyperjax.errors import UserError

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
    "data.validation_fraction": _BELOW_ONE,
    "data.crop_fraction": _UP_TO_ONE,
    "data.fit": _one_of("crop", "pad", "squash"),
    "train.class_weight": _one_of("balanced"),
    "data.workers": _NOT_NEGATIVE,
    "augment.pad": _NOT_NEGATIVE,
    "augment.jitter": _BELOW_ONE,
    "augment.cutout": _NOT_NEGATIVE,
    "augment.cutmix": (lambda x: 0 <= x <= 1, "from 0 to 1"),
    "model.stem": _one_of("small", "imagenet"),
    "model.dropout": _BELOW_ONE,
    "model.dtype": _one_of("float32", "bfloat16"),
    "model.curvature": _NOT_NEGATIVE,
    "model.curvature_mode": _one_of("fixed", "learned", "estimated"),
    "train.optimizer": _one_of("sgd", "adam", "muon"),
    "train.groups.filters.optimizer": _one_of("sgd", "adam", "muon"),
    **{f"train.groups.{g}.optimizer": _one_of("sgd", "adam") for g in ("backbone", "head", "ball")},
    **{
        f"train.groups.{group}.weight_decay": _NOT_NEGATIVE
        for group in ("backbone", "filters", "head", "ball")
    },
    "train.growth": (
        _is_growth,
        "pairs such as ((0.15, 0.625), (0.5, 0.75)): a rising fraction of the run, below 1, and a "
        "fraction of the image's side",
    ),
    "train.muon_momentum": _BELOW_ONE,
    "train.momentum": _BELOW_ONE,
    "train.weight_decay": _NOT_NEGATIVE,
    "train.schedule": _one_of("cosine", "linear", "constant", "step"),
    "train.warmup": _BELOW_ONE,
    "train.decay_every": _UP_TO_ONE,
    "train.label_smoothing": _BELOW_ONE,
    "train.radius_penalty": _NOT_NEGATIVE,
    "train.head_penalty": _NOT_NEGATIVE,
    "train.average_decay": _BELOW_ONE,
    "fewshot.way": _TWO_OR_MORE,
    "fewshot.train_way": _TWO_OR_MORE,
}

# A whole number that is not listed may be up to 2**31 - 1.
LIMITS = {
    "data.image_size": 4096,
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


def check(key: str, value: Any, limit: bool = True) -> None:
    """Refuse a value outside its key's range, or past its `limit`. None passes."""
    if value is None or not (key in _RULES or type(value) in (int, float)):
        return
    holds, expected = _RULES.get(key, _POSITIVE)
    if not holds(value):
        raise UserError(f"{key} must be {expected}, not {value!r}")
    if limit and type(value) is int and value > (most := LIMITS.get(key, 2**31 - 1)):
        raise UserError(f"{key} must be at most {most:,}, not {value:,}")
