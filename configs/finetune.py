"""A hyperbolic head on a pretrained ResNet, for your own images: set `data.path`."""

from ml_collections import ConfigDict

from hyperjax.config import default_config
from hyperjax.configs import HEAD_VARIANTS

VARIANTS = HEAD_VARIANTS | {
    "unfrozen": {"model.freeze_backbone": False},
    "resnet50": {"model.backbone": "resnet50", "model.pretrained": "timm/resnet50.a1_in1k"},
}


def get_config() -> ConfigDict:
    config = default_config()
    config.data.image_size = 224
    config.data.crop_fraction = 0.95
    config.augment.flip = True
    config.model.stem = "imagenet"
    config.model.pretrained = "timm/resnet18.a1_in1k"
    config.model.freeze_backbone = True
    config.train.epochs = 10
    config.train.batch_size = 32
    config.train.optimizer = "adam"
    config.train.learning_rate = 0.03
    config.train.backbone_rate_scale = 0.01
    config.train.weight_decay = 0.0
    return config
