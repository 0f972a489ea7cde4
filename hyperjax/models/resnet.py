"""ResNet-18, -34 and -50 (He et al. 2016), with layers named as in timm's weight files."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from hyperjax.errors import UserError
from hyperjax.models.batch_norm import BatchNorm
from hyperjax.models.convolution import Convolution
from hyperjax.models.layers import Features, Maps, Training
from hyperjax.models.pooling import overlapping_max_pool

BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}


class ResNet(nn.Module):
    """`stem="imagenet"` quarters the resolution at once; `"small"` keeps it, for 32 px images."""

    depth: int = 18
    stem: str = "imagenet"
    width: int = 64
    dtype: DTypeLike = jnp.float32
    model_keys: ClassVar = ("stem", "width")

    def __post_init__(self) -> None:
        if self.depth not in BLOCKS_PER_STAGE:
            raise UserError(f"a ResNet's depth is 18, 34 or 50, not {self.depth}")
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Maps, training: Training | None = None) -> Features:
        size, stride = {"imagenet": (7, 2), "small": (3, 1)}[self.stem]
        x = Convolution(self.width, size, stride, self.dtype, name="conv1")(x)
        pool = overlapping_max_pool if self.stem == "imagenet" else None
        x = nn.relu(BatchNorm(pool=pool, name="bn1")(x, training))
        for stage, blocks in enumerate(BLOCKS_PER_STAGE[self.depth]):
            for block in range(blocks):
                x = _Block(
                    channels=self.width * 2**stage,
                    stride=2 if stage > 0 and block == 0 else 1,
                    bottleneck=self.depth >= 50,
                    name=f"layer{stage + 1}_{block}",
                )(x, training)
        return x.mean((1, 2), dtype=jnp.float32)


class _Block(nn.Module):
    channels: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Maps, training: Training | None) -> Maps:
        layers = [(self.channels, 3, self.stride), (self.channels, 3, 1)]
        if self.bottleneck:
            layers = [(self.channels, 1, 1), layers[0], (4 * self.channels, 1, 1)]
        y = x
        for index, layer in enumerate(layers, 1):
            y = nn.relu(y) if index > 1 else y
            y = Convolution(*layer, x.dtype, name=f"conv{index}")(y)
            y = BatchNorm(name=f"bn{index}")(y, training)
        if self.stride > 1 or x.shape != y.shape:
            x = Convolution(y.shape[-1], 1, self.stride, x.dtype, name="downsample_0")(x)
            x = BatchNorm(name="downsample_1")(x, training)
        return nn.relu(x + y)
