"""A hyperbolic prototypical network on CUB-200-2011, by the recipe of Khrulkov et al."""

from ml_collections import ConfigDict

from hyperjax.configs import PROTOTYPE_VARIANTS, paper_config

VARIANTS = {
    "1shot": {},
    "5shot": {
        "fewshot.shot": 5,
        "model.curvature": 0.01,
        "model.clip_radius": 10.0,
        "train.decay_every": 0.2,
    },
} | PROTOTYPE_VARIANTS


def get_config() -> ConfigDict:
    config = paper_config()
    config.task = "fewshot"
    config.data.name = "cub"
    config.data.image_size = 84
    config.augment.resized_crop = True
    config.augment.jitter = 0.4
    config.augment.flip = True
    config.model.backbone = "conv4"
    config.model.feature_dim = 1024
    config.model.curvature = 0.05
    config.model.clip_radius = 4.5
    config.train.steps = 20_000
    config.train.optimizer = "adam"
    config.train.learning_rate = 1e-3
    config.train.weight_decay = 0.0
    config.train.schedule = "step"
    config.train.decay_factor = 0.8
    config.train.decay_every = 0.25
    config.train.keep_best = True
    config.train.validate_every = 500
    return config
