"""The short recipe made wider and longer: more accuracy on CIFAR-100, for four times the work."""

from ml_collections import ConfigDict

from hyperjax.configs import cifar100_fast

VARIANTS = {name: keys for name, keys in cifar100_fast.VARIANTS.items() if name != "small"}


def get_config() -> ConfigDict:
    config = cifar100_fast.get_config()
    # More augmentation, as in airbench's longer recipe for CIFAR-10.
    config.augment.pad = 4
    config.augment.cutout = 12
    config.model.width = 80
    config.train.epochs = 36
    return config
