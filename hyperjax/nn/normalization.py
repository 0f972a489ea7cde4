"""Batch normalisation of points: move their midpoint to a learned one, and set their spread."""

import functools
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool

from hyperjax.manifolds._elementary import asinh
from hyperjax.manifolds._shapes import Constant
from hyperjax.manifolds.lorentz._coordinates import gamma
from hyperjax.nn.curvature import LearnedCurvature, current
from hyperjax.nn.points import (
    BALL,
    HYPERBOLOID,
    ArrayOrPoints,
    Model,
    Points,
    nonzero_sqrt,
    space_length,
)
from hyperjax.primitives import dot, repeat, scaled, square


class Statistics(NamedTuple):
    midpoint: Array  # its space coordinates
    spread: Array  # the mean distance to it, squared first on the ball


class HyperbolicBatchNorm(nn.Module):
    """What the two models' layers share."""

    use_running_average: bool | None = None
    c: float = 1.0
    momentum: float = 0.9
    epsilon: float = 1e-6
    axis_name: str | None = None
    use_bias: bool = True
    use_scale: bool = True
    param_dtype: DTypeLike = jnp.float32
    model: ClassVar[Model]

    @nn.compact
    def __call__(
        self,
        x: ArrayOrPoints,
        use_running_average: bool | None = None,
        *,
        c: LearnedCurvature = None,
        mask: Bool[Array, "..."] | None = None,
    ) -> ArrayOrPoints:
        """Pass `c` if it is learned. `mask` is False for points that the statistics leave out.

        Its axes are the first ones of `x`, so one entry for each example will do. If it has them
        all, a point counts where every coordinate does.
        """
        is_fixed = nn.merge_param(
            "use_running_average", self.use_running_average, use_running_average
        )
        curvature = current(self.c, c)

        def normalise(x: Points) -> Points:
            d = x.vectors.shape[-1:]
            scale, bias = jnp.ones((), jnp.float32), jnp.zeros(d, jnp.float32)
            if self.use_scale:
                scale = self.param("scale", nn.initializers.ones, (), self.param_dtype)
            if self.use_bias:
                bias = self.param("bias", nn.initializers.zeros, d, self.param_dtype)
            running = [
                self.variable("batch_stats", "midpoint", jnp.zeros, d, jnp.float32),
                self.variable("batch_stats", "spread", jnp.ones, (), jnp.float32),
            ]
            known = Statistics(*(each.value for each in running))
            given = known if is_fixed or self.is_initializing() else None
            options = self.epsilon, self.model is BALL, self.axis_name
            y, found = _normalise(x, given, scale, bias, mask, curvature, *options)
            if given is None:
                for variable, value in zip(running, found, strict=True):
                    change = (1 - self.momentum) * (value - variable.value)
                    variable.value += change.astype(variable.value.dtype)
            return y

        return self.model.apply(normalise, curvature, x)


class PoincareBatchNorm(HyperbolicBatchNorm):
    """The batch normalisation of van Spengler et al. (2023), with running statistics.

    For the Einstein midpoint μ of all the points, and their mean squared distance σ² from it,

        y = expmap(b, scale / √(σ² + epsilon) · transport(μ, b, logmap(μ, x)))

    where `scale` is one number. In d dimensions, b = expmap0(`bias` / 2√d). That puts the bias in
    units of one coordinate's spread, as in a Euclidean layer, so that the same rates suit both.

    Attributes:
        c: The curvature is -c.
        use_running_average: As in `flax.linen.BatchNorm`, and so are `axis_name`, `use_bias`,
            `use_scale` and `param_dtype`. Training updates the collection `batch_stats`.
        momentum: The decay of the running statistics. It is 0.9 by default, where Flax has 0.99.
        epsilon: It keeps the division by the spread finite.

    >>> layer, x = PoincareBatchNorm(use_running_average=False), jnp.array([[0.5], [0.7]])
    >>> y, updated = layer.apply(layer.init(jax.random.key(0), x), x, mutable="batch_stats")
    >>> print(y[:, 0])
    [-0.4621... 0.4621...]
    """

    model: ClassVar = BALL


class LorentzBatchNorm(HyperbolicBatchNorm):
    """The batch normalisation of Bdeir et al. (2024), with the fields of `PoincareBatchNorm`.

    For the Einstein midpoint μ of all the points, their mean distance σ from it, and the origin o,

        y = expmap(b, scale / (σ + epsilon) · transport(o, b, transport(μ, o, logmap(μ, x))))

    where b = from_features(`bias` / √d).
    """

    epsilon: float = 1e-5
    model: ClassVar = HYPERBOLOID


# Under `jit`, all layers of one shape are traced and differentiated once.
@functools.partial(jax.jit, static_argnames=("on_ball", "axis_name"))
def _normalise(
    x: Points,
    given: Statistics | None,
    scale: Array,
    bias: Array,
    mask: Array | None,
    c: Constant,
    epsilon: float,
    on_ball: bool,
    axis_name: str | None,
) -> tuple[Points, Statistics]:
    """In space coordinates, the result is a combination of d = x - m, the midpoint m, and b.

    So the maps and the transport act on three coefficients for each point, and not on vectors.
    """
    s = x.to_space(c)
    if mask is not None and mask.ndim == s.ndim:
        mask = mask.all(-1)
    gamma_x, mean = gamma(s, c), functools.partial(_mean, mask=mask, axis_name=axis_name)

    def like_points(vector: Array) -> Array:  # jax2onnx mistakes a vector's axis for the batch.
        return vector.astype(s.dtype).reshape(*[1] * (s.ndim - 1), -1)

    if given is None:
        centre, time = mean(s), mean(gamma_x)
        m = centre * jax.lax.rsqrt(jnp.maximum(time**2 - c * square(centre), 1 / 2))
    else:
        m = like_points(given.midpoint)
    b = Points.from_tangent(like_points(bias) / (2 * len(bias) ** 0.5)).to_space(c)
    gamma_m, gamma_b, mm, mb = gamma(m, c), gamma(b, c), square(m), dot(m, b)
    # Broadcast once, so that each has one sum over all points in the gradient, and not three.
    midpoint, (m, b) = m, (_for_each_point(each, s.shape) for each in (m, b))
    d = s - m
    dd, dm, db = square(d), dot(d, m), dot(d, b)

    # The translation that takes m to the origin takes x to d + along_m m.
    along_m = c * (dm / (1 + gamma_m) - (dd + 2 * dm) / (gamma_x + gamma_m))
    centred = dd + along_m * (2 * dm + along_m * mm)
    length = nonzero_sqrt(jnp.where(centred < 0, 0, centred))
    distance = asinh(length, c)
    if given is None:
        given = Statistics(midpoint, mean(distance**2 if on_ball else distance)[0])

    if on_ball:  # The tangent at m, d - excess m, is carried straight to b.
        gain = scale * jax.lax.rsqrt(given.spread + epsilon)
        excess = c * length**2 / (1 + jnp.sqrt(1 + c * length**2))
        towards_b = db - excess * mb - gamma_b / gamma_m * (dm - excess * mm)
        along_b = c * towards_b / jnp.maximum(1 + gamma_b * gamma_m - c * mb, 1)
        along_m = along_b - excess
    else:
        gain = scale / (given.spread + epsilon)
        along_b = c * (db + along_m * mb) / (1 + gamma_b)
    new_length = space_length(gain * distance, c)
    k = new_length / length
    along_b = k * along_b + jnp.sqrt(1 + c * new_length**2)
    return Points(scaled(k, d) + scaled(k * along_m, m) + scaled(along_b, b)), given


def _for_each_point(vector: Array, shape: tuple[int, ...]) -> Array:
    """With `repeat`, a CPU sums the terms of the gradient as it computes them."""
    if len(shape) == 1:
        return vector
    return repeat(jnp.broadcast_to(vector, (*shape[:-2], 1, shape[-1])), shape[-2], -2)


def _mean(values: Array, mask: Array | None, axis_name: str | None) -> Array:
    """Over all points of all devices that `mask` counts."""
    count: Array | int = values.size // values.shape[-1]
    if mask is not None:
        mask = jnp.expand_dims(mask, range(mask.ndim, values.ndim))
        values, count = jnp.where(mask, values, 0), mask.sum() * (count // mask.size)
    sums = values.sum(range(values.ndim - 1)), count
    total, count = sums if axis_name is None else jax.lax.psum(sums, axis_name)
    return total / count
