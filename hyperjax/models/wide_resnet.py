"""Wide residual networks (Zagoruyko and Komodakis 2016)."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from hyperjax.errors import UserError
from hyperjax.models.batch_norm import BatchNorm
from hyperjax.models.layers import Convolution, Features, Maps, Training, relu_and_dropout

DEEPEST, WIDEST = 1000, 32


class WideResNet(nn.Module):
    """WRN-`depth`-`width`: three stages of pre-activation blocks."""

    depth: int = 40
    width: int = 2
    dropout: float = 0.0
    dtype: DTypeLike = jnp.float32
    model_keys: ClassVar = ("dropout",)

    def __post_init__(self) -> None:
        if self.depth < 10 or self.depth % 6 != 4:
            raise UserError(f"a WideResNet's depth is 10, 16, 22, 28, ..., not {self.depth}")
        if self.depth > DEEPEST or not 1 <= self.width <= WIDEST:
            raise UserError(
                f"a WideResNet may be from wrn-10-1 up to wrn-{DEEPEST}-{WIDEST}, "
                f"not wrn-{self.depth}-{self.width}"
            )
        super().__post_init__()

    @nn.compact
    def __call__(self, x: Maps, training: Training | None = None) -> Features:
        blocks = (self.depth - 4) // 6
        x = Convolution(16, 3, 1, self.dtype, name="stem")(x)
        for index in range(3 * blocks):
            stage, block = divmod(index, blocks)
            stride = 2 if stage > 0 and block == 0 else 1
            x = _Block(16 * self.width * 2**stage, stride, self.dropout, index)(x, training)
        return nn.relu(BatchNorm(name="bn")(x, training)).mean((1, 2), dtype=jnp.float32)


class _Block(nn.Module):
    channels: int
    stride: int
    dropout: float
    index: int

    @nn.compact
    def __call__(self, x: Maps, training: Training | None) -> Maps:
        y = nn.relu(BatchNorm(name="bn1")(x, training))
        if x.shape[-1] != self.channels:
            x = Convolution(self.channels, 1, self.stride, x.dtype, name="shortcut")(y)
        y = Convolution(self.channels, 3, self.stride, x.dtype, name="conv1")(y)
        y = relu_and_dropout(BatchNorm(name="bn2")(y, training), self.dropout, training, self.index)
        return x + Convolution(self.channels, 3, 1, x.dtype, name="conv2")(y)
