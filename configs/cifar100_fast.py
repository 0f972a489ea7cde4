"""CIFAR-100 at the paper's accuracy, for a twentieth of its arithmetic."""

from ml_collections import ConfigDict

from hyperjax.config import default_config
from hyperjax.configs import HEAD_VARIANTS

VARIANTS = HEAD_VARIANTS | {
    # `benchmarks/tune.py` chose these for each head, as it did the rates below.
    "unclipped": {
        "model.clip_radius": None,
        "model.feature_scale": 0.01,
        "train.ball_rate_scale": 0.025,
    },
    "linear": HEAD_VARIANTS["linear"] | {"model.feature_scale": 0.07},
    # Near the origin, the Poincaré head's logits are four times a linear head's.
    "clipped_linear": HEAD_VARIANTS["clipped_linear"] | {"model.clip_radius": 4.0},
    "small": {"model.width": 16, "train.epochs": 3},
}


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "cifar100"
    config.augment.flip = True
    config.augment.alternate_flips = True
    config.augment.pad = 2
    config.augment.reflect = True
    config.model.backbone = "speednet"
    config.train.epochs = 14
    config.train.batch_size = 1024
    config.train.growth = ((0.15, 0.625), (0.5, 0.75))
    config.train.optimizer = "muon"
    config.train.learning_rate = 5.6
    config.train.backbone_rate_scale = 0.25
    config.train.ball_rate_scale = 0.00625
    config.train.tuned_classes = 100
    config.train.decay_backbone = False
    config.train.schedule = "linear"
    config.train.warmup = 0.25
    config.train.label_smoothing = 0.25
    config.train.checkpoint_every = 100
    config.train.log_every = 10
    return config
