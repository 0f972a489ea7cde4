"""Classifying by the nearest prototype: the midpoint of a few examples, or a learned point."""

from typing import ClassVar

import flax.linen as nn
from jaxtyping import Array, Float

from hyperjax.manifolds import poincare


def prototype_logits(
    episode: Float[Array, "*batch way images d"],
    shot: int,
    c: Float[Array, ""] | float | None,
    temperature: float,
) -> Float[Array, "*batch way queries way"]:
    """Score each class's queries against the prototypes of its first `shot` embeddings.

    On the ball, a prototype is an Einstein midpoint and a logit is -distance / temperature.
    With `c=None` they are the mean and the squared Euclidean distance (Snell et al. 2017).
    For a query q, and the first `shot` embeddings Sₖ of class k,

        logitₖ = -dist(q, einstein_midpoint(Sₖ)) / temperature     on the ball
        logitₖ = -|q - mean(Sₖ)|² / temperature                    with `c=None`
    """
    support, queries = episode[..., :shot, :], episode[..., shot:, :]
    flat = queries.reshape(*queries.shape[:-3], -1, queries.shape[-1])
    if c is None:  # At c = 0 the ball's distance is twice the Euclidean one.
        distances = (poincare.pairwise_dist(flat, support.mean(-2), 0.0) / 2) ** 2
    else:
        distances = poincare.pairwise_dist(flat, poincare.einstein_midpoint(support, c), c)
    return -distances.reshape(*queries.shape[:-1], -1) / temperature


class Prototypes(nn.Module):
    """A head with one learned point a class. A logit is minus its distance, over a temperature.

    For clipped features v, and row tₖ of the parameter `tangents`,

        logitₖ = -dist(expmap0(v), expmap0(tₖ)) / temperature

    At c = 0 the space is Euclidean, with the distance doubled as it is at the ball's origin.
    """

    num_classes: int
    c: float = 1.0
    temperature: float = 0.1
    logit_slope: ClassVar[float] = 10.0  # for `Gain`, at the default temperature

    @nn.compact
    def __call__(
        self, v: Float[Array, "batch d"], c: Float[Array, ""] | None = None
    ) -> Float[Array, "batch classes"]:
        curvature, d = self.c if c is None else c, v.shape[-1]
        # Stored as tangents, the prototypes need no Riemannian optimiser and follow a learned c.
        tangents = self.param(
            "tangents", nn.initializers.normal(0.1 / d**0.5), (self.num_classes, d)
        )
        points, prototypes = poincare.expmap0(v, curvature), poincare.expmap0(tangents, curvature)
        return -poincare.pairwise_dist(points, prototypes, curvature) / self.temperature
