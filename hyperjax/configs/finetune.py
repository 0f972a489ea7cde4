"""A hyperbolic head on a pretrained network, for your own images: set `data.path`."""

from ml_collections import ConfigDict

from hyperjax.config import default_config, override
from hyperjax.configs import HEAD_VARIANTS, ONE_OPTIMIZER

VARIANTS = {
    "resnet50": {"model.pretrained": "timm/resnet50.a1_in1k"},
    "dinov2": {"model.pretrained": "timm/vit_small_patch14_dinov2.lvd142m"},
    **HEAD_VARIANTS,
    "unfrozen": {"model.freeze_backbone": False},
}


def get_config() -> ConfigDict:
    config = override(default_config(), ONE_OPTIMIZER)
    config.data.image_size = 224
    config.data.crop_fraction = None
    config.augment.flip = True
    config.model.pretrained = "timm/resnet18.a1_in1k"
    config.model.freeze_backbone = True
    config.train.epochs = None
    config.train.batch_size = 32
    config.train.optimizer = "adam"
    config.train.learning_rate = 0.15
    config.train.groups.backbone.learning_rate = 3e-4
    config.train.weight_decay = 0.0
    return config
