"""The short few-shot recipe of `cifar_fs` on miniImageNet, at the published 84 pixels."""

from ml_collections import ConfigDict

from hyperjax.configs import cifar_fs

VARIANTS = cifar_fs.VARIANTS


def get_config() -> ConfigDict:
    config = cifar_fs.get_config()
    config.data.name = "mini_imagenet"
    config.data.image_size = 84
    config.augment.pad = 6
    config.augment.jitter = 0.2
    config.train.steps = 10_000
    config.train.growth = ((0.5, 0.58), (0.85, 0.77))
    return config
