"""The short few-shot recipe of `cub_fast` on miniImageNet, which has six times as many images."""

from ml_collections import ConfigDict

from hyperjax.configs import cub_fast

VARIANTS = cub_fast.VARIANTS


def get_config() -> ConfigDict:
    config = cub_fast.get_config()
    config.data.name = "mini_imagenet"
    config.train.steps = 12_000
    return config
