"""The short recipe of `cifar100_fast` on CIFAR-10, with more epochs and more augmentation."""

from ml_collections import ConfigDict

from hyperjax.configs import cifar100_fast

VARIANTS = cifar100_fast.VARIANTS


def get_config() -> ConfigDict:
    config = cifar100_fast.get_config()
    config.data.name = "cifar10"
    # More augmentation, as in airbench's longer recipe.
    config.augment.pad = 4
    config.augment.cutout = 12
    config.train.epochs = 28
    return config
