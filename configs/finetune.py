"""A hyperbolic head on a pretrained network, for your own images: set `data.path`."""

from ml_collections import ConfigDict

from hyperjax.config import default_config
from hyperjax.configs import HEAD_VARIANTS

_UNSCALED = {"model.feature_norm": None}

VARIANTS = {
    "resnet50": {"model.pretrained": "timm/resnet50.a1_in1k"},
    "dinov2": {"model.pretrained": "timm/vit_small_patch14_dinov2.lvd142m"},
    **{name: keys and keys | _UNSCALED for name, keys in HEAD_VARIANTS.items()},
    # Near the origin, the Poincaré head's logits are four times a linear head's.
    "linear": HEAD_VARIANTS["linear"] | {"model.feature_norm": 2.8, "train.learning_rate": 0.01},
    "unfrozen": {"model.freeze_backbone": False} | _UNSCALED,
}


def get_config() -> ConfigDict:
    config = default_config()
    config.data.image_size = 224
    config.data.crop_fraction = None
    config.augment.flip = True
    config.model.pretrained = "timm/resnet18.a1_in1k"
    config.model.freeze_backbone = True
    config.model.feature_norm = 0.7  # inside the clip radius, so that the radius can vary
    config.train.epochs = 10
    config.train.batch_size = 32
    config.train.optimizer = "adam"
    config.train.learning_rate = 0.03
    config.train.backbone_rate_scale = 0.01
    config.train.weight_decay = 0.0
    return config
