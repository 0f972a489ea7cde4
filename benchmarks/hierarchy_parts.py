"""Candidates for data with a taxonomy: heads of learned prototypes, and a loss on the tree."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from hyperjax.data import Taxonomy
from hyperjax.evaluation.hierarchy import heights
from hyperjax.experiment.losses import cross_entropy
from hyperjax.manifolds import poincare
from hyperjax.models import Outputs


def distances(x: jax.Array, y: jax.Array, c: Any) -> jax.Array:
    """At c = 0 the ball's distance is twice the Euclidean one, so both agree at the origin."""
    return poincare.pairwise_dist(x, y, c or 0.0)


class Prototypes(nn.Module):
    """Logits are minus the Euclidean distances to one learned point a class, over a temperature."""

    num_classes: int
    temperature: float = 0.1

    @nn.compact
    def __call__(self, v: jax.Array) -> jax.Array:
        d, c = v.shape[-1], getattr(self, "c", 0.0)
        # As tangents, so that both geometries have the same parameters and the same optimiser.
        tangents = self.param(
            "tangents", nn.initializers.normal(0.1 / d**0.5), (self.num_classes, d)
        )
        return (
            -distances(poincare.expmap0(v, c), poincare.expmap0(tangents, c), c) / self.temperature
        )


class BallPrototypes(Prototypes):
    c: float = 1.0


def with_tree(
    outputs: Outputs, targets: jax.Array, c: Any, taxonomy: Taxonomy, weight: float = 1.0
) -> jax.Array:
    """Cross-entropy, less how centroids' distances correlate with the tree's (Sinha et al.)."""
    members = targets * (targets > 0.5)  # no smoothing, and no image whose class is still open
    is_present = members.any(0)
    weights = jnp.where(is_present, members, 1).T
    centres = poincare.einstein_midpoint(outputs.embeddings[None], c or 0.0, weights)
    classes = np.arange(len(centres))
    pairs = jnp.triu(is_present[:, None] & is_present, 1)

    def centred(x: jax.Array) -> jax.Array:
        x = jnp.where(pairs, x - jnp.sum(x * pairs) / jnp.maximum(pairs.sum(), 1), 0)
        return x * jax.lax.rsqrt(jnp.sum(x**2) + 1e-9)

    in_tree = jnp.float32(heights(taxonomy.ancestors, classes[:, None], classes))
    correlation = jnp.sum(centred(in_tree) * centred(distances(centres, centres, c)))
    return cross_entropy(outputs, targets) - weight * correlation
