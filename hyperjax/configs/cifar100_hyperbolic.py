"""A fully hyperbolic ResNet-20 on CIFAR-100, of the published widths 8, 16 and 32."""

from ml_collections import ConfigDict

from hyperjax.configs import cifar100_fast

VARIANTS = {
    "poincare": {},
    "euclidean": {"model.backbone": "resnet20", "model.head": "linear", "model.clip_radius": None},
}


def get_config() -> ConfigDict:
    config = cifar100_fast.get_config()
    config.model.backbone = "poincare_resnet20"
    config.model.width = 8
    config.train.epochs = 16
    config.train.batch_size = 256
    config.train.growth = ((0.3, 0.5), (0.7, 0.75))
    config.train.learning_rate = 0.03
    config.train.groups.backbone.optimizer = "adam"
    config.train.groups.filters.optimizer = "muon"
    config.train.groups.filters.learning_rate = 0.08
    config.train.groups.head.learning_rate = 0.05
    config.train.warmup = 0.05
    config.train.label_smoothing = 0.0
    return config
