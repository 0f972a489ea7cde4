"""One file for each experiment: `get_config()`, and the `VARIANTS` that `--config=FILE:NAME` picks.

The variants here are the comparisons that several experiments share. Where two that are chosen
together set one key, the later one in `VARIANTS` wins.
"""

from typing import Any

from ml_collections import ConfigDict

from hyperjax.config import default_config, override

Variants = dict[str, dict[str, Any]]

#: With these keys the head has no optimiser of its own.
ONE_OPTIMIZER = {
    "train.groups.head.optimizer": None,
    "train.groups.head.learning_rate": None,
    "train.groups.head.weight_decay": None,
    "train.groups.ball.learning_rate": None,
}

HEAD_VARIANTS: Variants = {
    "clipped": {},
    "unclipped": {"model.clip_radius": None},
    "linear": {"model.head": "linear", "model.clip_radius": None},
    "clipped_linear": {"model.head": "linear"},
}

PROTOTYPE_VARIANTS: Variants = {
    "clipped": {},
    "unclipped": {"model.clip_radius": None},
    "euclidean": {"model.head": "linear", "model.clip_radius": None, "fewshot.temperature": 1.0},
    "sphere": {
        "model.head": "linear",
        "model.sphere": True,
        "model.clip_radius": 1.0,
        "fewshot.temperature": 0.05,
    },
}


def paper_config() -> ConfigDict:
    """The papers' method: raw features, gradient rescaling, and one Riemannian optimiser."""
    method = {"model.standardize": False, "model.riemannian_gradient": True}
    return override(default_config(), method | ONE_OPTIMIZER)
