"""A hyperbolic prototypical network on Omniglot: trained 60-way, tested 5-way 1-shot."""

from ml_collections import ConfigDict

from hyperjax.config import default_config
from hyperjax.configs import HEAD_VARIANTS, PROTOTYPE_VARIANTS

VARIANTS = PROTOTYPE_VARIANTS | {
    "1shot": {},
    "5shot": {"fewshot.shot": 5},
    "unclipped": HEAD_VARIANTS["unclipped"],  # which starts the embeddings near the origin
}


def get_config() -> ConfigDict:
    config = default_config()
    config.task = "fewshot"
    config.data.name = "omniglot"
    config.data.image_size = 28
    config.model.backbone = "conv4"
    config.model.riemannian_gradient = True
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
