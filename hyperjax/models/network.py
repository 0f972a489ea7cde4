"""The method: an image's features are clipped, mapped to the ball, and classified there."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hyperjax.errors import UserError
from hyperjax.manifolds import poincare
from hyperjax.models.calling import call
from hyperjax.models.layers import Features, Maps, Training, linear
from hyperjax.nn import Curvature
from hyperjax.nn.layers import clipped


class Outputs(NamedTuple):
    logits: Float[Array, "batch classes"] | None  # None if the network has no head
    features: Features  # before clipping
    embeddings: Features  # on the Poincaré ball; in a Euclidean network, the clipped features


class Network(nn.Module):
    """normalise → backbone → clip → expmap0 → head, on images in [0, 1].

    Most fields are the `model` keys of the config. With `c=None` the network is Euclidean.
    In place of images it also takes the rows that its backbone has made of them.
    """

    backbone: nn.Module
    head: nn.Module | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    projection_dim: int | None = None
    feature_scale: float = 1.0
    c: float | None = 1.0
    learn_curvature: bool = False
    clip_radius: float | None = 1.0
    sphere: bool = False
    riemannian_gradient: bool = False

    def setup(self) -> None:
        if self.projection_dim is not None:
            self.projection = linear(self.projection_dim)
        if self.learn_curvature and self.c is not None:
            self.learned_curvature = Curvature(self.c)

    def __call__(self, images: Maps, training: Training | None = None) -> Outputs:
        features, c = self.features(images, training), self.curvature()
        v = self.clip(features, c if training and self.riemannian_gradient else None)
        # The head gets v, and fuses expmap0 into its own formula. That gives the logits of these
        # embeddings, faster and without rounding a point next to the boundary.
        embeddings = v if c is None else poincare.expmap0(v, c)
        return Outputs(self.classify(v, training), features, embeddings)

    def features(self, images: Maps, training: Training | None = None) -> Features:
        features = images if images.ndim == 2 else self.extract(images, training)
        if self.projection_dim is not None:
            features = self.projection(features)
        return self.feature_scale * features

    def extract(self, images: Maps, training: Training | None = None) -> Features:
        """What the backbone makes of the images."""
        images = (images - jnp.array(self.mean)) / jnp.array(self.std)
        # Otherwise float32 means TF32 on a GPU and bfloat16 on a TPU.
        is_single = getattr(self.backbone, "dtype", None) in (None, jnp.float32)
        with jax.default_matmul_precision("highest" if is_single else None):
            features = call(self.backbone, training, images)
        return _rows(features, images.shape[0], "backbone")

    def clip(self, features: Features, rescaled_for: Float[Array, ""] | float | None) -> Features:
        if self.sphere and self.clip_radius:
            squared_norm = jnp.sum(features**2, axis=-1, keepdims=True)
            features *= self.clip_radius * jax.lax.rsqrt(squared_norm + 1e-12)
        return clipped(features, None if self.sphere else self.clip_radius, rescaled_for)

    def classify(
        self, v: Features, training: Training | None = None
    ) -> Float[Array, "batch classes"] | None:
        if self.head is None:
            return None
        learned = [self.curvature()] if self.learn_curvature else []
        with jax.default_matmul_precision("highest"):
            return _rows(call(self.head, training, v, *learned), v.shape[0], "head")

    def curvature(self) -> Float[Array, ""] | float | None:
        return self.learned_curvature() if self.learn_curvature else self.c


def _rows(result: Array, count: int, part: str) -> Float[Array, "batch n"]:
    if getattr(result, "ndim", None) != 2 or result.shape[0] != count:
        found = getattr(result, "shape", type(result).__name__)
        raise UserError(f"a {part} must return an array with one row for each image, not {found}")
    return result.astype(jnp.float32)
