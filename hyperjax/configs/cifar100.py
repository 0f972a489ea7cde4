"""WRN-40-2 on CIFAR-100, as in the paper."""

from ml_collections import ConfigDict

from hyperjax.configs import HEAD_VARIANTS, paper_config

# Unscaled, the features of a network with BatchNorm start at the boundary, with no gradient. These
# start near norm 1, as the clipped ones do. Shorter ones gave a weaker baseline.
VARIANTS = HEAD_VARIANTS | {"unclipped": {"model.clip_radius": None, "model.feature_scale": 0.2}}


def get_config() -> ConfigDict:
    config = paper_config()
    config.data.name = "cifar100"
    config.augment.flip = True
    config.augment.pad = 4
    config.model.backbone = "wrn-40-2"
    config.model.dropout = 0.3
    return config
