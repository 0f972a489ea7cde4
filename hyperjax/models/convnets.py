"""The two plain convolutional backbones: LeNet and Conv4."""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from hyperjax.errors import UserError
from hyperjax.models.batch_norm import BatchNorm
from hyperjax.models.layers import Convolution, Features, Maps, Training, small_uniform
from hyperjax.models.pooling import max_pool


class LeNet(nn.Module):
    """Two 5 × 5 convolutions and three dense layers."""

    feature_dim: int = 64
    dtype: DTypeLike = jnp.float32
    model_keys: ClassVar = ("feature_dim",)

    @nn.compact
    def __call__(self, x: Maps, training: Training | None = None) -> Features:
        _require_16_pixels(x, "LeNet")
        # Embeddings start near the origin, as in the paper. Flax's larger default weights would
        # start the unclipped baseline at the boundary, where it has no gradient.
        options: dict[str, Any] = {"dtype": self.dtype, "kernel_init": small_uniform}
        for index, channels in enumerate((20, 50)):
            layer = Convolution(
                channels, 5, padding=((0, 0),) * 2, use_bias=True, name=f"Conv_{index}", **options
            )
            x = nn.relu(max_pool(layer(x)))
        x = x.reshape(x.shape[0], -1)
        for width in (100, 100):
            x = nn.relu(nn.Dense(width, **options)(x))
        return nn.Dense(self.feature_dim, **options)(x)


class Conv4(nn.Module):
    """Four blocks that each halve the resolution, then the maximum over what is left."""

    feature_dim: int | None = None  # None: as many as `width`
    width: int = 64
    dtype: DTypeLike = jnp.float32
    model_keys: ClassVar = ("feature_dim", "width")

    @nn.compact
    def __call__(self, x: Maps, training: Training | None = None) -> Features:
        _require_16_pixels(x, "Conv4")
        for index, channels in enumerate([self.width] * 3 + [self.feature_dim or self.width], 1):
            x = Convolution(channels, 3, 1, self.dtype, name=f"conv{index}")(x)
            x = nn.relu(BatchNorm(pool=max_pool, name=f"bn{index}")(x, training))
        return nn.max_pool(x, window_shape=x.shape[1:3])[:, 0, 0]


def _require_16_pixels(x: Maps, backbone: str) -> None:
    if min(x.shape[1:3]) < 16:
        raise UserError(
            f"{backbone} needs images of at least 16 × 16 pixels, not {x.shape[1]} × {x.shape[2]}: "
            "set data.image_size, or choose a ResNet"
        )
