"""LeNet on MNIST, as in the paper."""

from ml_collections import ConfigDict

from hyperjax.configs import HEAD_VARIANTS, paper_config

# Unbounded features with no BatchNorm fall to chance at a rate of 0.1 with momentum.
_PLAIN_SGD = {"train.momentum": 0.0, "train.schedule": "constant"}

VARIANTS = HEAD_VARIANTS | {
    "unclipped": {"model.clip_radius": None} | _PLAIN_SGD,
    "linear": HEAD_VARIANTS["linear"] | _PLAIN_SGD,
}


def get_config() -> ConfigDict:
    config = paper_config()
    config.data.name = "mnist"
    config.model.backbone = "lenet"
    config.train.epochs = 10
    config.train.batch_size = 64
    return config
