"""The library's head, with the weights and the intercepts of logistic regression."""

import dataclasses
import math
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hyperjax.manifolds._logits import normal_length
from hyperjax.nn import LorentzMLR, Points, standard_norm
from hyperjax.nn.layers import clipped

# Beyond this √c times its distance from the origin, moving a hyperplane only shifts its logits.
_FARTHEST_HYPERPLANE = 10.0

_A = TypeVar("_A", Array, np.ndarray)  # The model computes in JAX, and the solver in NumPy.


class Weights(NamedTuple, Generic[_A]):
    """Near the origin, the logits are x @ projection @ coef.T + intercept, for standardised x."""

    coef: _A  # classes × m, with one row for two classes
    intercept: _A
    projection: _A | None  # columns × m


class Block(NamedTuple):
    """A fixed number of rows, so that one program serves any amount of data."""

    rows: Float[Array, "n d"]
    labels: Int[Array, " n"]
    weights: Float[Array, " n"]  # 0 on padding


@dataclasses.dataclass(frozen=True)
class Model:
    """standardise → clip → expmap0 → hyperbolic MLR. `width` is the dimension of the ball."""

    c: float
    clip_radius: float | None
    width: int
    projects: bool

    @property
    def unit(self) -> float:
        """The length to give one standard deviation.

        A learned projection gets the head's usual norm. Raw columns cannot adapt to the ball, and
        are better calibrated nearer to its origin.
        """
        norm = standard_norm(self.c, self.clip_radius) * (1 if self.projects else 2 / 3)
        return norm / math.sqrt(self.width)

    def embed(self, x: Float[Array, "n d"], projection: Array | None = None) -> Points:
        if projection is not None:
            x = jnp.matmul(x, projection, precision="highest")
        return Points.from_tangent(clipped(self.unit * x, self.clip_radius))

    def logits(self, weights: Weights, points: Points) -> Float[Array, "n k"]:
        # `LorentzMLR` has the hyperplanes of `PoincareMLR`, with parameters that L-BFGS can take.
        a = weights.coef / (2 * self.unit)
        length = normal_length(a)[:, 0]
        limit = _FARTHEST_HYPERPLANE / math.sqrt(self.c) if self.c else math.inf
        offset = jnp.clip(-weights.intercept / length, -limit, limit)
        head = LorentzMLR(len(a), self.c)
        logits = head.bind({"params": {"a": a, "offset": offset}})(points)
        return logits + (weights.intercept + length * offset)[None]

    def loss(self, weights: Weights, block: Block) -> Float[Array, ""]:
        """The weighted cross-entropy. With no projection, the rows are embedded already."""
        points = self.embed(block.rows, weights.projection) if self.projects else Points(block.rows)
        logits = self.logits(weights, points)
        if logits.shape[1] == 1:
            return block.weights @ jax.nn.softplus(logits[:, 0] * (1 - 2 * block.labels))
        is_right = block.labels[:, None] == jnp.arange(logits.shape[1])[None]
        return block.weights @ (jax.nn.logsumexp(logits, 1) - jnp.where(is_right, logits, 0).sum(1))
