"""The short few-shot recipe of `cifar_fs` on CUB-200-2011, at the published 84 pixels."""

from ml_collections import ConfigDict

from hyperjax.configs import cifar_fs

VARIANTS = cifar_fs.VARIANTS


def get_config() -> ConfigDict:
    config = cifar_fs.get_config()
    config.data.name = "cub"
    config.data.image_size = 84
    config.augment.pad = 0
    config.augment.reflect = False
    config.augment.resized_crop = True
    config.augment.jitter = 0.4
    config.train.steps = 3500
    config.train.growth = ((0.5, 0.58), (0.85, 0.77))
    return config
