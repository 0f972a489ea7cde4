"""Standardised features and a learned gain, with which a head needs no tuning of its own."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from hyperjax.manifolds._elementary import nonzero, safe_sqrt
from hyperjax.nn.curvature import LearnedCurvature
from hyperjax.nn.heads import PoincareMLR
from hyperjax.nn.layers import clipped
from hyperjax.nn.points import Points, widened

_FILL = 0.6  # the features' norm, as a fraction of the radius that clipped points can reach
_FIRST_GAIN = 4.0
_GAIN_PACE = 0.2  # The gain scales all logits at once, so it learns more slowly than the head.


class StandardizedMLR(nn.Module):
    """The default head: standardise → clip → expmap0 → `PoincareMLR`, times a learned gain.

    Its steps depend neither on the features' mean and length, nor on r, c or the number of
    classes, so one setting serves: `riemannian_adam(0.15)`, on a schedule that falls to 0.

    Attributes:
        num_classes, c, clip_radius: as in `PoincareMLR`.
        axis_name: the axis of devices over which a batch is sharded, as in `nn.BatchNorm`.

    >>> head, features = StandardizedMLR(10), jnp.arange(256.0).reshape(4, 64)
    >>> variables = head.init(jax.random.key(0), features, train=False)
    >>> logits, updated = head.apply(variables, features, train=True, mutable="batch_stats")
    >>> logits.shape
    (4, 10)
    """

    num_classes: int
    c: float = 1.0
    clip_radius: float | None = 1.0
    axis_name: str | None = None

    @nn.compact
    def __call__(
        self, features: Float[Array, "*batch d"], c: LearnedCurvature = None, *, train: bool
    ) -> Float[Array, "*batch k"]:
        """Pass `c` if it is learned. With `train`, the collection `batch_stats` is updated."""
        norm = standard_norm(self.c, self.clip_radius)
        v = norm * Standardize(name="statistics")(features, train, self.axis_name)
        head = PoincareMLR(self.num_classes, self.c * norm**2, None, name="head")
        return Gain(norm, head.logit_slope, name="gain")(head, clipped(v, self.clip_radius), c)


def standard_norm(c: float, clip_radius: float | None) -> float:
    """The root mean square norm to give the features: s = 0.6 tanh(√c r) / √c.

    That is a fixed fraction of the radius which clipped points can reach, so few are clipped. It
    stays below 0.6 / √c, because further out asinh flattens the logits.

    >>> print(f"{standard_norm(c=1, clip_radius=1):.3f}")
    0.457
    """
    if c == 0:
        return _FILL * (clip_radius or 1.0)
    return _FILL * math.tanh(math.sqrt(c) * (clip_radius or math.inf)) / math.sqrt(c)


class Standardize(nn.Module):
    """(x - mean) / scale, where one scale for all coordinates gives a mean squared norm of 1.

    A scale for each coordinate, as in batch normalisation, would change the features' shape.
    Training uses the statistics of the batch, and evaluation their running averages.
    """

    momentum: float = 0.8

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "*batch d"],
        train: bool,
        axis_name: str | None = None,
        mask: Bool[Array, "*batch"] | None = None,
    ) -> Float[Array, "*batch d"]:
        """The statistics are over the devices of `axis_name`, and over the rows in `mask`."""
        if isinstance(features, Points):
            raise TypeError("only features can be standardised: pass `points.to_tangent(c)`")
        x = widened(features)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, x.shape[-1:], x.dtype)
        # The scale is 0 until the first batch, whose statistics then replace the averages outright.
        running_scale = self.variable("batch_stats", "scale", jnp.zeros, x.shape[-1:], x.dtype)
        mean, scale = running_mean.value, running_scale.value
        if train and not self.is_initializing():
            mean, scale = _batch_statistics(x, axis_name, mask)
            rate = jnp.where(running_scale.value > 0, 1 - self.momentum, 1)
            running_mean.value += rate * (mean - running_mean.value)
            running_scale.value += rate * (scale - running_scale.value)
        with jax.numpy_rank_promotion("allow"):
            return (x - mean) / nonzero(scale)


def _batch_statistics(
    x: Float[Array, "*batch d"], axis_name: str | None, mask: Bool[Array, "*batch"] | None
) -> tuple[Float[Array, " d"], Float[Array, ""]]:
    """The mean, then the scale about it. E|x|² - |mean|² would cancel if the mean is large."""
    rows = x.reshape(-1, x.shape[-1])
    is_counted = jnp.ones((len(rows), 1), bool) if mask is None else mask.reshape(-1, 1)

    def average(values: Array) -> Array:
        sums = jnp.where(is_counted, values, 0).sum(0), is_counted.sum()
        total, count = sums if axis_name is None else jax.lax.psum(sums, axis_name)
        return total / count

    mean = average(rows)
    return mean, safe_sqrt(average(jnp.square(rows - mean[None])).sum())


class Gain(nn.Module):
    """Runs a head in units of the features' norm s, and learns the scale of its logits.

    logits = (4 exp(θ / 5) / slope) head(v / s, c s²)

    Dividing lengths by s maps the ball of c onto that of c s², so the geometry is the same. Only
    √c s then shapes the head, and its parameters have one size at every r and c.

    Attributes:
        norm: s, the root mean square norm of the features.
        slope: the slope of the head's logits at the origin, over a linear layer's.
    """

    norm: float
    slope: float = 1.0

    def setup(self) -> None:
        self.theta = self.param("theta", nn.initializers.zeros, (), jnp.float32)

    @property
    def value(self) -> Float[Array, ""]:
        """4 exp(θ / 5)."""
        return _FIRST_GAIN * jnp.exp(_GAIN_PACE * self.theta)

    def __call__(
        self, head: Callable[..., Array], v: Float[Array, "*batch d"], c: LearnedCurvature = None
    ) -> Array:
        """`head` gets the rescaled `v`, and the rescaled `c` if one is given."""
        logits = head(v / self.norm, *([] if c is None else [c * self.norm**2]))
        return self.value / self.slope * logits
