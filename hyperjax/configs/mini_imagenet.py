"""A hyperbolic prototypical network on miniImageNet, by the recipe of Khrulkov et al."""

from ml_collections import ConfigDict

from hyperjax.configs import PROTOTYPE_VARIANTS, cub

VARIANTS = {
    "1shot": {},
    "5shot": {
        "fewshot.shot": 5,
        "fewshot.train_way": 20,
        "model.curvature": 0.005,
        "model.clip_radius": 14.0,
        "train.decay_factor": 0.8,
        "train.decay_every": 0.3,
    },
} | PROTOTYPE_VARIANTS


def get_config() -> ConfigDict:
    config = cub.get_config()
    config.data.name = "mini_imagenet"
    config.model.feature_dim = 1600
    config.model.curvature = 0.01
    config.model.clip_radius = 10.0
    config.train.learning_rate = 5e-3
    config.train.decay_factor = 0.5
    config.train.decay_every = 0.4
    config.fewshot.train_way = 30
    return config
