"""A hyperbolic prototypical network on Omniglot: trained 60-way, tested 5-way 1-shot."""

from ml_collections import ConfigDict

from hyperjax.configs import PROTOTYPE_VARIANTS, paper_config

VARIANTS = PROTOTYPE_VARIANTS | {
    "1shot": {},
    "5shot": {"fewshot.shot": 5},
    # Unscaled, the features of a network with BatchNorm start at the boundary, with no gradient.
    "unclipped": {"model.clip_radius": None, "model.feature_scale": 0.1},
}


def get_config() -> ConfigDict:
    config = paper_config()
    config.task = "fewshot"
    config.data.name = "omniglot"
    config.data.image_size = 28
    config.model.backbone = "conv4"
    config.train.steps = 2000
    config.train.optimizer = "adam"
    config.train.learning_rate = 5e-3
    config.train.weight_decay = 0.0
    config.train.keep_best = True
    config.train.validate_every = 500
    config.fewshot.train_way = 60
    config.fewshot.train_queries = 1
    config.fewshot.queries = 5
    config.fewshot.temperature = 0.05
    return config
