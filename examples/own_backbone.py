"""A backbone of your own, and a config that sets it against the shipped baselines.

python sweep.py --config=examples/own_backbone.py --variants=mixer,mixer_linear,resnet --seeds=2
"""

import flax.linen as nn
import jax
from ml_collections import ConfigDict

from hyperjax.configs import HEAD_VARIANTS, digits


class Mixer(nn.Module):
    """Patches, then layers that mix each patch with its neighbours. It is plain Flax."""

    channels: int = 32
    depth: int = 2

    @nn.compact
    def __call__(self, images: jax.Array, train: bool) -> jax.Array:
        x = nn.Conv(self.channels, (2, 2), strides=2)(images)
        for _ in range(self.depth):
            y = nn.BatchNorm(use_running_average=not train, momentum=0.9)(x)
            x += nn.Conv(self.channels, (3, 3))(nn.gelu(y))
        return nn.Dropout(0.1, deterministic=not train)(x.mean((1, 2)))


_MIXER = {"model.backbone": "examples.own_backbone:Mixer", "model.backbone_args.channels": 48}

VARIANTS = {
    "mixer": _MIXER,
    "mixer_linear": _MIXER | HEAD_VARIANTS["linear"],
    "resnet": {},
    "resnet_linear": HEAD_VARIANTS["linear"],
}


def get_config() -> ConfigDict:
    return digits.get_config()
