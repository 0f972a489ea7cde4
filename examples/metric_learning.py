"""Hyperbolic metric learning (Ermolov et al. 2022), as a task in one file.

Images of one class are drawn together, and the score is Recall@K on classes that were never seen.

python sweep.py --config=examples/metric_learning.py --variants=hyperbolic,cosine --seeds=3
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from hyperjax import data
from hyperjax.configs import finetune
from hyperjax.experiment import Run, Task
from hyperjax.manifolds import poincare
from hyperjax.models import Outputs

RANKS = (1, 2, 4, 8)


@dataclasses.dataclass(frozen=True)
class MetricLearning(Task):
    temperature: float = 0.2
    classes_per_step: int = 20  # each with two images

    @property
    def images_per_step(self) -> int:
        return 2 * self.classes_per_step

    def load_data(self, source: data.Source | None, **options: Any) -> data.Dataset:
        return data.load_fewshot_dataset(self.config.data.name, source, **options)

    def feed(self, split: data.Split) -> data.Feed:
        way = self.classes_per_step
        return data.episode_feed(split, self.augmentation, way=way, shot=1, queries=1)

    def loss(self, outputs: Outputs, batch: data.Batch, c: Any) -> tuple[jax.Array, dict]:
        """Each image must pick the other of its class from among all the rest."""
        is_other = ~jnp.eye(len(batch.labels), dtype=bool)
        is_partner = is_other & (batch.labels[:, None] == batch.labels)
        logits = -distances(outputs.embeddings, outputs.embeddings, c) / self.temperature
        log_probabilities = jax.nn.log_softmax(logits, where=is_other)
        return -log_probabilities.mean(where=is_partner), {}

    def score(self, run: Run, split: data.Split, name: str) -> dict[str, float]:
        embeddings = run.on_inputs(split.images, name).embeddings
        c = None if run.network.c is None else run.curvature
        ranks = np.asarray(first_match(embeddings, split.labels, c))
        return {f"recall_at_{k}": np.mean(ranks < k) for k in RANKS}


def distances(x: jax.Array, y: jax.Array, c: Any) -> jax.Array:
    """On the ball; or else squared Euclidean, which on the unit sphere is 2 - 2 cos."""
    if c is None:  # At c = 0 the ball's distance is twice the Euclidean one.
        return (poincare.pairwise_dist(x, y, 0.0) / 2) ** 2
    return poincare.pairwise_dist(x, y, c)


@jax.jit
def first_match(embeddings: jax.Array, labels: jax.Array, c: Any) -> jax.Array:
    """For each image, how many of other classes are as near as the nearest of its own."""

    def rank(index: jax.Array) -> jax.Array:
        (row,) = distances(embeddings[index][None], embeddings, c)
        is_same = labels == labels[index]
        nearest = row.min(where=is_same & (jnp.arange(len(labels)) != index), initial=jnp.inf)
        return jnp.sum(~is_same & (row <= nearest))

    return jax.lax.map(rank, jnp.arange(len(labels)))


VARIANTS = {
    "hyperbolic": {},
    "cosine": {
        "model.head": "linear",
        "model.sphere": True,
        "model.clip_radius": 1.0,
        "task_args.temperature": 0.1,
    },
}


def get_config() -> ConfigDict:
    config = finetune.get_config()
    config.task = "examples.metric_learning:MetricLearning"
    config.data.name = "cub"
    config.model.pretrained = "timm/vit_small_patch14_dinov2.lvd142m"
    config.model.standardize = False  # as in Ermolov et al.
    config.model.feature_dim = 128
    config.model.curvature = 0.1
    config.model.clip_radius = 2.3
    config.train.steps = 500
    config.train.learning_rate = 1e-3
    config.train.groups.backbone.learning_rate = 1e-5  # if it is unfrozen
    config.train.keep_best = True
    config.train.validate_every = 50
    return config
