"""The ImageNet recipe at 16 times the batch and the rate, with 5 epochs of warm-up."""

from ml_collections import ConfigDict

from hyperjax.configs import imagenet

VARIANTS = imagenet.VARIANTS


def get_config() -> ConfigDict:
    config = imagenet.get_config()
    config.train.batch_size = 4096
    config.train.learning_rate = 1.6
    config.train.warmup = 0.05
    return config
