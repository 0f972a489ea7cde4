"""ResNet-18 on ImageNet, as in the paper."""

from ml_collections import ConfigDict

from hyperjax.configs import HEAD_VARIANTS, paper_config

# ResNet-18's features start about four times as long as WRN-40-2's.
VARIANTS = HEAD_VARIANTS | {"unclipped": {"model.clip_radius": None, "model.feature_scale": 0.025}}


def get_config() -> ConfigDict:
    config = paper_config()
    config.data.name = "imagenet2012"
    config.data.image_size = 224
    config.data.crop_fraction = 0.875
    config.augment.resized_crop = True
    config.augment.flip = True
    config.model.stem = "imagenet"
    config.train.batch_size = 256
    config.train.weight_decay = 1e-4
    config.train.schedule = "step"  # a tenth every 30 of the 100 epochs
    return config
