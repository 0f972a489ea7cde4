"""A short few-shot recipe on CIFAR-FS: Conv4, Muon, and episodes of many classes."""

from ml_collections import ConfigDict

from hyperjax.config import default_config

# The features are standardised and the logits have a learned gain, so no variant needs a scale.
VARIANTS = {
    "clipped": {},
    "unclipped": {"model.clip_radius": None},
    "euclidean": {"model.head": "linear", "model.clip_radius": None},
    "sphere": {"model.head": "linear", "model.sphere": True},
}


def get_config() -> ConfigDict:
    config = default_config()
    config.task = "fewshot"
    config.data.name = "cifar_fs"
    config.augment.flip = True
    config.augment.pad = 2
    config.augment.reflect = True
    config.model.backbone = "conv4"
    config.model.feature_dim = 512
    config.train.steps = 1500
    config.train.optimizer = "muon"
    config.train.learning_rate = 0.3
    config.train.weight_decay = 0.0
    config.train.groups.filters.learning_rate = 0.08
    config.train.schedule = "linear"
    config.train.warmup = 0.1
    config.train.validate_every = 100_000  # The rate falls to 0, so only the last weights matter.
    config.fewshot.train_way = 32
    config.fewshot.train_queries = 3
    config.fewshot.take_turns = True
    return config
