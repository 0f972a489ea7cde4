"""WRN-40-2 on CIFAR-10, as in the paper."""

from ml_collections import ConfigDict

from hyperjax.configs import cifar100

VARIANTS = cifar100.VARIANTS


def get_config() -> ConfigDict:
    config = cifar100.get_config()
    config.data.name = "cifar10"
    return config
