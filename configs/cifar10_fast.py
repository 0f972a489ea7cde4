"""The short recipe of `cifar100_fast`, on CIFAR-10."""

from ml_collections import ConfigDict

from hyperjax.configs import cifar100_fast

VARIANTS = cifar100_fast.VARIANTS


def get_config() -> ConfigDict:
    config = cifar100_fast.get_config()
    config.data.name = "cifar10"
    return config
