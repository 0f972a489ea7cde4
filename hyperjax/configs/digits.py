"""A small ResNet on scikit-learn's 8 × 8 digits: no download, and about a minute on a CPU."""

from ml_collections import ConfigDict

from hyperjax.config import default_config
from hyperjax.configs import HEAD_VARIANTS

VARIANTS = HEAD_VARIANTS


def get_config() -> ConfigDict:
    config = default_config()
    config.model.width = 16
    config.train.epochs = None
    config.train.batch_size = 64
    return config
