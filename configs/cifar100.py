"""WRN-40-2 on CIFAR-100, as in the paper."""

from ml_collections import ConfigDict

from hyperjax.config import default_config
from hyperjax.configs import HEAD_VARIANTS

# Features start near norm 1, as the clipped ones do. Shorter ones gave a weaker baseline.
VARIANTS = HEAD_VARIANTS | {"unclipped": {"model.clip_radius": None, "model.feature_scale": 0.2}}


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "cifar100"
    config.augment.flip = True
    config.augment.pad = 4
    config.model.backbone = "wrn-40-2"
    config.model.dropout = 0.3
    config.model.riemannian_gradient = True
    return config
