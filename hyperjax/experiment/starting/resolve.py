"""The keys of a config that follow from its data and from its pretrained model."""

import dataclasses
from typing import Any

from ml_collections import ConfigDict

from hyperjax import data
from hyperjax.config import default_config, override
from hyperjax.data.sources import memory
from hyperjax.errors import UserError
from hyperjax.experiment.config_values import check_values
from hyperjax.experiment.workdir.record import IN_MEMORY
from hyperjax.models import pretrained
from hyperjax.models.pretrained import Pretrained

_FOR_FEATURES = {
    "model.backbone": "flatten",
    "model.backbone_args": {},
    "model.pretrained": None,
    "model.freeze_backbone": False,
    "data.image_size": None,
    "data.crop_fraction": 1.0,
    "data.fit": "crop",
    "train.growth": (),
    **{f"augment.{key}": x for key, x in dataclasses.asdict(data.Augmentation()).items()},
}


def resolve(config: ConfigDict, arrays: data.Source | None) -> tuple[ConfigDict, Pretrained | None]:
    """The config as the run stores it, and the model that `model.pretrained` names."""
    check_values(config)
    changes: dict[str, Any] = {"model.init_from": config.model.init_from}  # as text, if a `Path`
    if arrays is not None:
        if not memory.is_arrays(arrays):
            raise UserError("data must be a pair, (images, labels), or a dictionary of such pairs")
        changes |= {"data.name": IN_MEMORY, "data.path": None}
    elif config.data.name == IN_MEMORY and not config.data.path:
        raise UserError("this config is of a run on arrays in memory: pass them as data=")

    if data.holds_features(config.data.path if arrays is None else arrays):
        if ":" in config.model.backbone:
            raise UserError(
                "the data holds features, which go to the head: give yours as model.head"
            )
        return override(config, changes | _FOR_FEATURES), None
    model = pretrained.load(config.model.pretrained) if config.model.pretrained else None
    if model:
        changes |= model.settings
        if config.model.backbone not in (
            default_config().model.backbone,
            changes["model.backbone"],
        ):
            raise UserError(
                f"the weights in {config.model.pretrained} need "
                f"--config.model.backbone={changes['model.backbone']}"
            )
    if config.data.crop_fraction is None:
        changes["data.crop_fraction"] = model.crop_fraction if model else 1.0
    return override(config, changes), model
