"""The method: features are standardised, clipped, mapped to the ball and classified there."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from hyperjax.errors import UserError
from hyperjax.manifolds import poincare
from hyperjax.models.calling import call
from hyperjax.models.layers import Features, Maps, Training, linear
from hyperjax.nn import Curvature, Gain, Standardize
from hyperjax.nn.layers import clipped
from hyperjax.optim import OnBall


class Outputs(NamedTuple):
    logits: Float[Array, "batch classes"] | None  # None if the network has no head
    features: Features  # before standardising and clipping
    embeddings: Features  # on the Poincaré ball; in a Euclidean network, the clipped features


class Network(nn.Module):
    """normalise → backbone → standardise → clip → expmap0 → head → gain, on images in [0, 1].

    Most fields are the `model` keys of the config. With `c=None` the network is Euclidean.
    In place of images it also takes the backbone's features of them, one row for each image.

    Attributes:
        norm: The root mean square norm that the features are standardised to. None is the papers'
            method, with neither standardisation nor a gain.
        fixed_backbone: Whether the backbone's outputs never change. Their statistics are then set
            before training, and not taken from each batch.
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
    norm: float | None = None
    fixed_backbone: bool = False

    def setup(self) -> None:
        if self.projection_dim is not None:
            self.projection = linear(self.projection_dim)
        if self.learn_curvature and self.c is not None:
            self.learned_curvature = Curvature(self.c)
        if self.norm is not None:
            self.input_statistics, self.statistics = Standardize(), Standardize()
            head = getattr(self.head, "nnx_class", self.head)  # Flax's bridge wraps an NNX head.
            self.gain = Gain(self.norm, getattr(head, "logit_slope", 1.0))

    @property
    def fixed_statistics(self) -> str | None:
        """The name of the statistics to set before training, if there are any."""
        if self.norm is None or not self.fixed_backbone:
            return None
        return "statistics" if self.projection_dim is None else "input_statistics"

    @property
    def trains_head_alone(self) -> bool:
        """Whether a standardised head has inputs that never change."""
        return self.head is not None and self.fixed_statistics == "statistics"

    def __call__(self, images: Maps, training: Training | None = None) -> Outputs:
        return self.with_norms(images, training)[0]

    def with_norms(
        self, images: Maps, training: Training | None = None
    ) -> tuple[Outputs, Float[Array, " batch"]]:
        """The outputs, and the norm of each feature vector just before clipping."""
        features, c = self.features(images, training), self.curvature()
        standardized = self.standardize(features, training)
        v = self.clip(standardized, c if training and self.riemannian_gradient else None)
        # The head gets v, and fuses expmap0 into its own formula. That gives the logits of these
        # embeddings, faster and without rounding a point next to the boundary.
        embeddings = v if c is None else poincare.expmap0(v, c)
        outputs = Outputs(self.classify(v, training), features, embeddings)
        return outputs, jnp.linalg.norm(standardized, axis=-1)

    def features(self, images: Maps, training: Training | None = None) -> Features:
        features = images if images.ndim == 2 else self.extract(images, training)
        if self.fixed_statistics == "input_statistics":
            features = self.input_statistics(features, train=False)
        if self.projection_dim is not None:
            features = self.projection(features)
        return self.feature_scale * features

    def extract(self, images: Maps, training: Training | None = None) -> Features:
        """Normalise the images, and return the backbone's features of them."""
        images = (images - jnp.array(self.mean)) / jnp.array(self.std)
        # At the default precision, a GPU multiplies float32 in TF32 and a TPU in bfloat16.
        is_single = getattr(self.backbone, "dtype", None) in (None, jnp.float32)
        with jax.default_matmul_precision("highest" if is_single else None):
            features = call(self.backbone, training, images)
        return _rows(features, images.shape[0], "backbone")

    def standardize(self, features: Features, training: Training | None = None) -> Features:
        if self.norm is None:
            return features
        if training is None or self.fixed_statistics == "statistics":
            return self.norm * self.statistics(features, train=False)
        return self.norm * self.statistics(features, True, training.axis_name, training.mask)

    def clip(self, features: Features, rescaled_for: Float[Array, ""] | float | None) -> Features:
        if self.sphere and self.clip_radius:
            squared_norm = jnp.sum(features**2, axis=-1, keepdims=True)
            features *= self.clip_radius * jax.lax.rsqrt(squared_norm + 1e-12)
        return clipped(features, None if self.sphere else self.clip_radius, rescaled_for)

    def classify(
        self, v: Features, training: Training | None = None
    ) -> Float[Array, "batch classes"] | None:
        if (head := self.head) is None:
            if self.is_initializing():  # A task that makes its own logits uses the gain.
                self.with_gain(lambda v: v, v)
            return None

        def logits(*inputs: Array) -> Array:
            return _rows(call(head, training, *inputs), v.shape[0], "head")

        with jax.default_matmul_precision("highest"):
            return self.with_gain(logits, v, self.curvature() if self.learn_curvature else None)

    def with_gain(
        self, logits: Callable[..., Array], x: Array, c: Float[Array, ""] | float | None = None
    ) -> Array:
        """`logits(x)`, or `logits(x, c)` given a c, in the units and with the gain of `Gain`."""
        if self.norm is not None:
            return self.gain(logits, x, c)
        return logits(x) if c is None else logits(x, c)

    def squared_weights(self) -> Float[Array, ""] | float:
        """|w|², where w is the head's matrices as they act on features of variance 1.

        It is 0 unless the head's inputs are fixed, since a layer before it could undo any penalty.
        """
        if not self.trains_head_alone:
            return 0.0
        own = self.variables["params"].get("head", {})
        squares = getattr(self.head, "squared_weights", _squared_matrices)(own)
        width = len(self.variables["batch_stats"]["statistics"]["mean"])
        return self.gain.value**2 * squares / width

    def curvature(self) -> Float[Array, ""] | float | None:
        return self.learned_curvature() if self.learn_curvature else self.c


def _squared_matrices(params: PyTree) -> Float[Array, ""] | float:
    leaves = jax.tree.leaves(params, is_leaf=lambda node: isinstance(node, OnBall))
    return sum(jnp.sum(leaf**2) for leaf in leaves if getattr(leaf, "ndim", 0) == 2)


def _rows(result: Array, count: int, component: str) -> Float[Array, "batch n"]:
    if getattr(result, "ndim", None) != 2 or result.shape[0] != count:
        found = getattr(result, "shape", type(result).__name__)
        raise UserError(
            f"a {component} must return an array with one row for each image, not {found}"
        )
    return result.astype(jnp.float32)
