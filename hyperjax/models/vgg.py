"""VGG16 (Simonyan and Zisserman 2015), with layers named as in timm's weight files."""

import itertools

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from hyperjax.errors import UserError
from hyperjax.models.layers import Convolution, Features, Maps, Training
from hyperjax.models.pooling import max_pool

_STAGES = (64,) * 2, (128,) * 2, (256,) * 3, (512,) * 3, (512,) * 3


class VGG16(nn.Module):
    """Its features are the 4,096 that the last layer would classify."""

    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: Maps, training: Training | None = None) -> Features:
        if min(x.shape[1:3]) < 224:
            raise UserError("VGG16 needs images of at least 224 × 224 pixels: set data.image_size")
        index = 0  # timm's layer numbers count the activations and the poolings too.
        for stage in _STAGES:
            for channels in stage:
                layer = Convolution(
                    channels, 3, 1, self.dtype, use_bias=True, name=f"features_{index}"
                )
                x, index = nn.relu(layer(x)), index + 2
            x, index = max_pool(x), index + 1
        # timm's last two layers are convolutions. Dense layers on each 7 × 7 window compute the
        # same, and are faster on a CPU.
        corners = itertools.product(*(range(side - 6) for side in x.shape[1:3]))
        x = jnp.stack([x[:, i : i + 7, j : j + 7] for i, j in corners], 1)
        for name in ("pre_logits_fc1", "pre_logits_fc2"):
            x = nn.DenseGeneral(4096, (2, 3, 4), dtype=self.dtype, name=name)(x)
            x = nn.relu(x)[:, :, None, None]
        return x.mean((1, 2, 3), dtype=jnp.float32)
