"""Classification heads: Euclidean features or hyperbolic points in, logits out."""

import math
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from hyperjax.manifolds import lorentz, poincare
from hyperjax.nn.curvature import LearnedCurvature, current, inside_ball
from hyperjax.nn.layers import clipped
from hyperjax.nn.points import BALL, HYPERBOLOID, Model, Points
from hyperjax.optim import OnBall


class _Head(nn.Module):
    num_classes: int
    c: float = 1.0
    clip_radius: float | None = 1.0
    riemannian_gradient: bool = False
    takes_points: bool = False
    #: The slope of the logits at the origin, divided by a linear layer's. The ball's conformal
    #: factor there is 2.
    logit_slope: ClassVar[float] = 2.0

    model: ClassVar[Model] = BALL

    @nn.compact
    def __call__(
        self, features: Float[Array, "*batch d"] | Points, c: LearnedCurvature = None
    ) -> Float[Array, "*batch k"]:
        """The logits of expmap0(clip(features)), or of `Points`. Pass `c` if it is learned."""
        curvature = current(self.c, c)
        if isinstance(features, Points):
            x = features
        elif self.takes_points:
            x = self.model.enter(features, curvature)
        else:
            rescaled_for = curvature if self.riemannian_gradient else None
            x = Points.from_tangent(clipped(features, self.clip_radius, rescaled_for))
        return self._logits(x, (self.num_classes, x.vectors.shape[-1]), c)

    def _logits(self, x: Points, shape: tuple[int, int], c: LearnedCurvature) -> Array:
        raise NotImplementedError


class PoincareMLR(_Head):
    """The clipped hyperbolic classifier of Guo et al. (2022), with one hyperplane a class.

    Class k has a point pₖ on the ball and a normal aₖ. For features f and r = `clip_radius`,

        x = expmap0(min(1, r / |f|) f)
        zₖ = (-pₖ) ⊕ x
        logitₖ = (2|aₖ| / √c) asinh(2√c ⟨zₖ, aₖ⟩ / ((1 - c|zₖ|²) |aₖ|))

    which is 2|aₖ| times the signed distance from x to the hyperplane.

    Attributes:
        num_classes: the number of logits.
        c: the curvature is -c. If a learned c is passed in the call, this is its initial value.
        clip_radius: features are shortened to this norm, or left alone if it is None.
        riemannian_gradient: whether to rescale the features' gradient by the paper's Eq. 8.
        takes_points: whether an array is x itself, as a hyperbolic layer gives it. It is then
            neither clipped nor rescaled. `Points` are always taken as x itself.

    >>> head, features = PoincareMLR(num_classes=10), jnp.ones((4, 64))
    >>> head.apply(head.init(jax.random.key(0), features), features).shape
    (4, 10)
    """

    logit_slope: ClassVar[float] = 4.0

    def _logits(self, x: Points, shape: tuple[int, int], c: LearnedCurvature) -> Array:
        p = inside_ball(self.param("p", self._points, shape), self.c, c)
        a = self.param("a", _uniform, shape)
        if x.are_tangents:
            return poincare.mlr_logits_from_tangent(x.vectors, p, a, current(self.c, c))
        return poincare.hyperplanes.space_logits(x.vectors, p, a, current(self.c, c))

    @nn.nowrap
    def _points(self, key: PRNGKeyArray, shape: tuple[int, int]) -> OnBall:
        # The points start near the origin. One further out would give its class a random bias.
        tangent = 0.1 * _uniform(key, shape) / math.sqrt(max(1.0, self.c))
        return OnBall(poincare.expmap0(tangent, self.c), self.c)


class LorentzMLR(_Head):
    """The hyperplanes of Bdeir et al. (2024), with Euclidean parameters only.

    It has the fields of `PoincareMLR`, and classifies the same point, taken to the hyperboloid.
    Class k has a direction aₖ and an offset bₖ. For that point's time x₀ and space coordinates s,

        wₖ = cosh(√c bₖ) ⟨s, aₖ⟩ / |aₖ| - sinh(√c bₖ) x₀
        logitₖ = (|aₖ| / √c) asinh(√c wₖ)

    which is |aₖ| times the signed distance to the hyperplane. With `takes_points`, the input
    is a point on the hyperboloid.
    """

    model: ClassVar = HYPERBOLOID

    def _logits(self, x: Points, shape: tuple[int, int], c: LearnedCurvature) -> Array:
        a = self.param("a", _uniform, shape)
        offset = self.param("offset", nn.initializers.zeros, shape[:1], jnp.float32)
        if not x.are_tangents:
            return lorentz.hyperplanes.space_logits(x.vectors, a, offset, current(self.c, c))
        v = x.vectors
        # The same tangent on the hyperboloid has time 0, and is twice as long because the ball's
        # conformal factor at the origin is 2.
        tangent = jnp.pad(2 * v, [(0, 0)] * (v.ndim - 1) + [(1, 0)])
        return lorentz.mlr_logits_from_tangent(tangent, a, offset, current(self.c, c))


class BusemannMLR(_Head):
    """The horospheres of Chen et al. (2026): -α B(x) + b, for a Busemann function B a class.

    It has the fields of `PoincareMLR`, and Euclidean parameters only. For the same point x, and the
    unit vector uₖ along row k of `ideals`,

        Bₖ(x) = log(|uₖ - √c x|² / (1 - c|x|²)) / √c
        logitₖ = -αₖ Bₖ(x) + bₖ, where α = exp(`log_scale`) and b = `bias`
    """

    @staticmethod
    def squared_weights(params: dict[str, Array]) -> Array:
        """Σ α², for an L2 penalty. α sets the logits' slope, and the ideals' length does not."""
        return jnp.exp(2 * params["log_scale"]).sum()

    def _logits(self, x: Points, shape: tuple[int, int], c: LearnedCurvature) -> Array:
        v = x.to_tangent(current(self.c, c))
        ideals = self.param("ideals", _uniform, shape)
        log_scale = self.param("log_scale", nn.initializers.zeros, shape[:1], jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape[:1], jnp.float32)
        busemann = poincare.busemann_from_tangent(v, ideals, current(self.c, c))
        with jax.numpy_rank_promotion("allow"):
            return bias - jnp.exp(log_scale) * busemann


def _uniform(key: PRNGKeyArray, shape: tuple[int, int]) -> Array:
    bound = shape[-1] ** -0.5
    return jax.random.uniform(key, shape, jnp.float32, -bound, bound)
