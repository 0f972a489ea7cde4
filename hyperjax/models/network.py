"""Images in; features, embeddings and logits out."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hyperjax.manifolds import poincare
from hyperjax.models.layers import Features, Images, Training, small_uniform
from hyperjax.nn import BusemannMLR, Curvature, LorentzMLR, PoincareMLR

_HYPERBOLIC_HEADS = {"poincare": PoincareMLR, "lorentz": LorentzMLR, "busemann": BusemannMLR}
HEADS = ("linear", *_HYPERBOLIC_HEADS)


class Outputs(NamedTuple):
    logits: Float[Array, "batch classes"] | None  # None in a few-shot network
    features: Features  # before clipping
    embeddings: Features  # on the Poincaré ball; for a linear head, the clipped features


class Network(nn.Module):
    """normalise → backbone → clip → expmap0 → head, on images in [0, 1].

    The fields are the `model` keys of the config. Without `num_classes` it only embeds.
    """

    backbone: nn.Module
    num_classes: int | None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    projection_dim: int | None = None
    feature_scale: float = 1.0
    head_name: str = "poincare"
    c: float = 1.0
    learn_curvature: bool = False
    clip_radius: float | None = 1.0
    sphere: bool = False
    riemannian_gradient: bool = False
    freeze_backbone: bool = False

    @property
    def hyperbolic(self) -> bool:
        return self.head_name != "linear"

    def setup(self) -> None:
        if self.projection_dim is not None:
            self.projection = _linear(self.projection_dim)
        if self.learn_curvature:
            self.learned_curvature = Curvature(self.c)
        if self.num_classes is not None:
            self.head: Callable[..., Array] = (
                _HYPERBOLIC_HEADS[self.head_name](self.num_classes, self.c, clip_radius=None)
                if self.hyperbolic
                else _linear(self.num_classes)
            )

    def __call__(self, images: Images, training: Training | None = None) -> Outputs:
        features = self.features(images, training)
        v, c = self.clip(features), self.curvature()
        if training is not None and self.riemannian_gradient and self.hyperbolic:
            v = poincare.riemannian_gradient_from_tangent(v, c)
        logits = None if self.num_classes is None else self.classify(v)
        return Outputs(logits, features, poincare.expmap0(v, c) if self.hyperbolic else v)

    def features(self, images: Images, training: Training | None = None) -> Features:
        images = (images - jnp.array(self.mean)) / jnp.array(self.std)
        # Otherwise float32 means TF32 on a GPU and bfloat16 on a TPU.
        precision = "highest" if self.backbone.dtype == jnp.float32 else None
        with jax.default_matmul_precision(precision):
            if self.freeze_backbone:
                features = jax.lax.stop_gradient(self.backbone(images, None))
            else:
                features = self.backbone(images, training)
        features = features.astype(jnp.float32)
        if self.projection_dim is not None:
            features = self.projection(features)
        return self.feature_scale * features

    def clip(self, features: Features) -> Features:
        if self.clip_radius is None:
            return features
        if self.sphere:
            squared_norm = jnp.sum(features**2, axis=-1, keepdims=True)
            return features * self.clip_radius * jax.lax.rsqrt(squared_norm + 1e-12)
        return poincare.clip(features, self.clip_radius)

    def classify(self, clipped: Features) -> Float[Array, "batch classes"]:
        return self.head(clipped, self.curvature()) if self.learn_curvature else self.head(clipped)

    def curvature(self) -> Float[Array, ""] | float:
        """The current c, which is 0 for the linear head."""
        if self.learn_curvature:
            return self.learned_curvature()
        return self.c if self.hyperbolic else 0.0


def _linear(width: int) -> nn.Dense:
    return nn.Dense(width, kernel_init=small_uniform, precision="highest")
