"""A loss that draws the classes towards the shape of their taxonomy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hyperjax.data import Taxonomy
from hyperjax.evaluation.hierarchy import heights
from hyperjax.experiment.losses import cross_entropy
from hyperjax.manifolds import poincare
from hyperjax.models import Outputs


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
    correlation = jnp.sum(
        centred(in_tree) * centred(poincare.pairwise_dist(centres, centres, c or 0.0))
    )
    return cross_entropy(outputs, targets) - weight * correlation
