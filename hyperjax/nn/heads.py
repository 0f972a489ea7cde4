"""Classification heads: Euclidean features in, logits out."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hyperjax.manifolds import poincare
from hyperjax.nn.curvature import at_curvature
from hyperjax.optim import OnBall


def _uniform(key, shape):
    bound = shape[-1] ** -0.5
    return jax.random.uniform(key, shape, jnp.float32, -bound, bound)


class PoincareMLR(nn.Module):
    """Clip, map into the ball, and measure the distance to one hyperplane a class."""

    num_classes: int
    c: float = 1.0
    clip_radius: float | None = 1.0
    riemannian_gradient: bool = False

    @nn.compact
    def __call__(self, features: Float[Array, "*batch d"], c=None) -> Float[Array, "*batch k"]:
        shape = (self.num_classes, features.shape[-1])

        def points(key, shape):
            tangent = _uniform(key, shape) / max(1.0, math.sqrt(self.c))
            return OnBall(poincare.expmap0(tangent, self.c), self.c)

        p = at_curvature(self.param("p", points, shape), c)
        a = self.param("a", _uniform, shape)
        c = self.c if c is None else c
        v = features.astype(jnp.promote_types(features.dtype, jnp.float32))
        if self.clip_radius is not None:
            v = poincare.clip(v, self.clip_radius)
        if self.riemannian_gradient:
            v = poincare.riemannian_gradient_from_tangent(v, c)
        return poincare.mlr_logits_from_tangent(v, p, a, c)
