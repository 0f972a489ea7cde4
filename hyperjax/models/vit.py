"""The vision transformer (Dosovitskiy et al. 2021), with layers named as in timm's weight files."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from hyperjax.errors import UserError
from hyperjax.models.layers import Features, Maps

Tokens = Float[Array, "batch tokens width"]

_small = nn.initializers.truncated_normal(0.02)
_Norm = functools.partial(nn.LayerNorm, epsilon=1e-6)


class ViT(nn.Module):
    """Its features are the class token. The defaults are ViT-S/16.

    Attributes:
        grid: The side, in patches, for which positions are stored. Other sizes are interpolated.
        layer_scale: Whether each branch has a learned factor by channel, as in DINOv2.
        registers: Further tokens with no position. With any, the class token has none either.
    """

    width: int = 384
    depth: int = 12
    heads: int = 6
    patch: int = 16
    grid: int = 14
    layer_scale: bool = False
    registers: int = 0
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: Maps) -> Features:
        batch, height, width, channels = images.shape
        if height % self.patch or width % self.patch:
            raise UserError(
                f"this ViT cuts images into patches of {self.patch} pixels, which do not divide "
                f"{height} × {width}: set data.image_size to a multiple, such as "
                f"{max(round(height / self.patch), 1) * self.patch}"
            )
        # A dense layer embeds the patches: a strided convolution's gradients are many times slower
        # on a CPU.
        embed = nn.DenseGeneral(self.width, (2, 4, 5), dtype=self.dtype, name="patch_embed_proj")
        rows, columns = (height // self.patch, self.patch), (width // self.patch, self.patch)
        # JAX cannot infer an explicit sharding through a reshape that splits two axes at once.
        strips = images.reshape(batch, *rows, width, channels)
        patches = embed(strips.reshape(batch, *rows, *columns, channels))

        own = 0 if self.registers else 1
        (stored,) = self.param("pos_embed", _small, (1, own + self.grid**2, self.width))
        square = stored[own:].reshape(self.grid, self.grid, self.width)
        patches += jax.image.resize(square, patches.shape[1:], "cubic")
        prefix = self.param("cls_token", _small, (1, 1, self.width)) + stored[:own].sum(0)
        if self.registers:
            registers = self.param("reg_token", _small, (1, self.registers, self.width))
            prefix = jnp.concatenate([prefix, registers], 1)
        prefix = jnp.broadcast_to(prefix, (batch, *prefix.shape[1:]))
        x = jnp.concatenate([prefix, jax.lax.collapse(patches, 1, 3)], 1)

        for index in range(self.depth):
            block = _Block(self.heads, self.layer_scale, self.dtype, name=f"blocks_{index}")
            x = block(x, 1 if index == self.depth - 1 else x.shape[1])
        return _Norm(name="norm")(x[:, 0])


class _Block(nn.Module):
    heads: int
    layer_scale: bool
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Tokens, wanted: int) -> Tokens:
        """The first `wanted` output tokens. The last block needs only the class token."""
        batch, tokens, width = x.shape
        dense = functools.partial(nn.Dense, dtype=self.dtype, kernel_init=_small)
        qkv = dense(3 * width, name="attn_qkv")(_Norm(name="norm1")(x))
        q, k, v = jnp.unstack(
            qkv.reshape(batch, tokens, 3, self.heads, width // self.heads), axis=2
        )
        y = jax.nn.dot_product_attention(q[:, :wanted], k, v).reshape(batch, wanted, width)
        x = x[:, :wanted] + self._scaled("ls1_gamma", dense(width, name="attn_proj")(y))
        y = dense(4 * width, name="mlp_fc1")(_Norm(name="norm2")(x))
        y *= 0.5 + 0.5 * jax.lax.erf(y * 0.5**0.5)  # JAX's exact GELU takes the slower erfc
        return x + self._scaled("ls2_gamma", dense(width, name="mlp_fc2")(y))

    def _scaled(self, name: str, y: Tokens) -> Tokens:
        if not self.layer_scale:
            return y
        return y * self.param(name, nn.initializers.constant(1e-5), y.shape[-1:])
