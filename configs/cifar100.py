"""WRN-40-2 on CIFAR-100, as in the paper."""

from ml_collections import ConfigDict

from hyperjax.config import default_config
from hyperjax.configs import HEAD_VARIANTS

VARIANTS = HEAD_VARIANTS


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "cifar100"
    config.augment.flip = True
    config.augment.pad = 4
    config.model.backbone = "wrn-40-2"
    config.model.dropout = 0.3
    return config
