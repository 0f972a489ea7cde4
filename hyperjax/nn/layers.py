"""Layers into, within and out of the Poincaré ball. Each takes a learned `c` as the heads do."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from hyperjax.manifolds import poincare
from hyperjax.nn.curvature import LearnedCurvature, current, inside_ball
from hyperjax.optim import OnBall


class ToBall(nn.Module):
    """Euclidean features to points: expmap0(clip(features)), in float32 at least."""

    c: float = 1.0
    clip_radius: float | None = 1.0

    def __call__(
        self, features: Float[Array, "*batch d"], c: LearnedCurvature = None
    ) -> Float[Array, "*batch d"]:
        return poincare.expmap0(clipped(features, self.clip_radius), current(self.c, c))


class FromBall(nn.Module):
    """Points to Euclidean features: logmap0(x)."""

    c: float = 1.0

    def __call__(
        self, x: Float[Array, "*batch d"], c: LearnedCurvature = None
    ) -> Float[Array, "*batch d"]:
        return poincare.logmap0(x, current(self.c, c))


class MobiusDense(nn.Module):
    """Points to points: (M ⊗ x) ⊕ b. The kernel is Mᵀ, as in `nn.Dense`, and b is `OnBall`."""

    features: int
    c: float = 1.0
    use_bias: bool = True
    kernel_init: nn.initializers.Initializer = nn.linear.default_kernel_init

    @nn.compact
    def __call__(
        self, x: Float[Array, "*batch d"], c: LearnedCurvature = None
    ) -> Float[Array, "*batch features"]:
        kernel = self.param("kernel", self.kernel_init, (x.shape[-1], self.features), jnp.float32)
        y = poincare.mobius_matvec(kernel.T, x, current(self.c, c))
        if not self.use_bias:
            return y
        bias = self.param("bias", lambda _: OnBall(jnp.zeros(self.features, jnp.float32), self.c))
        return poincare.mobius_add(y, inside_ball(bias, self.c, c), current(self.c, c))


def clipped(
    features: Float[Array, "*batch d"], radius: float | None, rescaled_for: LearnedCurvature = None
) -> Float[Array, "*batch d"]:
    """The features in float32 at least, shortened to `radius` unless that is None.

    If `rescaled_for` is a c, their gradient is divided by λ² at their points on that ball, which is
    Eq. 8 of Guo et al. (2022).
    """
    v = features.astype(jnp.float32) if jnp.dtype(features.dtype).itemsize < 4 else features
    if radius is not None:
        if not radius > 0:
            raise ValueError(f"clip_radius must be above 0, or None for no clipping, got {radius}")
        v = poincare.clip(v, radius)
    return v if rescaled_for is None else poincare.riemannian_gradient_from_tangent(v, rescaled_for)
