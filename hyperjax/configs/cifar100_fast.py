"""CIFAR-100 at the paper's accuracy, for a twentieth of its arithmetic."""

from ml_collections import ConfigDict

from hyperjax.config import default_config
from hyperjax.configs import HEAD_VARIANTS

VARIANTS = HEAD_VARIANTS | {"small": {"model.width": 16, "train.epochs": 3}}


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "cifar100"
    config.augment.flip = True
    config.augment.alternate_flips = True
    config.augment.pad = 2
    config.augment.reflect = True
    config.model.backbone = "speednet"
    config.train.epochs = 15
    config.train.batch_size = 1024
    config.train.growth = ((0.15, 0.625), (0.5, 0.75))
    config.train.optimizer = "muon"
    config.train.learning_rate = 1.4
    config.train.weight_decay = 0.0
    config.train.groups.filters.learning_rate = 0.18
    config.train.schedule = "linear"
    config.train.warmup = 0.25
    config.train.label_smoothing = 0.25
    config.train.log_every = 10
    return config
