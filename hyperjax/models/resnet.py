"""ResNets (He et al. 2016), with layers named as in timm's weight files."""

import dataclasses
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from hyperjax.errors import UserError
from hyperjax.models.batch_norm import BatchNorm
from hyperjax.models.layers import Convolution, Features, Maps, Training
from hyperjax.models.pooling import overlapping_max_pool

BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 20: (3, 3, 3), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}


@dataclasses.dataclass(frozen=True)
class Layers:
    """What a ResNet is made of. These are Euclidean, and a subclass may have another geometry."""

    dtype: DTypeLike

    def enter(self, images: Maps) -> Any:
        return images

    def convolve(self, x: Any, channels: int, size: int, stride: int, name: str) -> Any:
        return Convolution(channels, size, stride, self.dtype, name=name)(x)

    def normalise(self, x: Any, training: Training | None, name: str, pools: bool = False) -> Any:
        return BatchNorm(pool=overlapping_max_pool if pools else None, name=name)(x, training)

    def relu(self, x: Any) -> Any:
        return nn.relu(x)

    def add(self, update: Any, x: Any) -> Any:
        return x + update

    def average(self, x: Any) -> Features:
        return x.mean((1, 2), dtype=jnp.float32)


class ResNet(nn.Module):
    """`stem="imagenet"` quarters the resolution at once; `"small"` keeps it, for 32 px images."""

    depth: int = 18
    stem: str = "imagenet"
    width: int = 64
    dtype: DTypeLike = jnp.float32
    model_keys: ClassVar = ("stem", "width")

    def __post_init__(self) -> None:
        if self.depth not in BLOCKS_PER_STAGE:
            raise UserError(f"a ResNet's depth is 18, 20, 34 or 50, not {self.depth}")
        super().__post_init__()

    @property
    def layers(self) -> Layers:
        return Layers(self.dtype)

    @nn.compact
    def __call__(self, images: Maps, training: Training | None = None) -> Features:
        layers, (size, stride) = self.layers, {"imagenet": (7, 2), "small": (3, 1)}[self.stem]
        x = layers.convolve(layers.enter(images), self.width, size, stride, "conv1")
        x = layers.relu(layers.normalise(x, training, "bn1", pools=self.stem == "imagenet"))
        for stage, blocks in enumerate(BLOCKS_PER_STAGE[self.depth]):
            for block in range(blocks):
                x = _Block(
                    layers,
                    channels=self.width * 2**stage,
                    stride=2 if stage > 0 and block == 0 else 1,
                    bottleneck=self.depth >= 50,
                    name=f"layer{stage + 1}_{block}",
                )(x, training)
        return layers.average(x)


class _Block(nn.Module):
    layers: Layers
    channels: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Any, training: Training | None) -> Any:
        layers, shapes = self.layers, [(self.channels, 3, self.stride), (self.channels, 3, 1)]
        if self.bottleneck:
            shapes = [(self.channels, 1, 1), shapes[0], (4 * self.channels, 1, 1)]
        y = x
        for index, shape in enumerate(shapes, 1):
            y = layers.convolve(layers.relu(y) if index > 1 else y, *shape, f"conv{index}")
            y = layers.normalise(y, training, f"bn{index}")
        if self.stride > 1 or jax.tree.leaves(x)[0].shape[-1] != shapes[-1][0]:
            x = layers.convolve(x, shapes[-1][0], 1, self.stride, "downsample_0")
            x = layers.normalise(x, training, "downsample_1")
        return layers.relu(layers.add(y, x))
