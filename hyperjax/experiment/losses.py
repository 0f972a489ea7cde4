"""The losses that `train.loss` can name: from a batch's outputs and targets to one number."""

import optax
from jaxtyping import Array, Float

from hyperjax.models import Outputs

LOSSES = {"cross_entropy": "hyperjax.experiment.losses:cross_entropy"}


def cross_entropy(outputs: Outputs, targets: Float[Array, "batch classes"]) -> Float[Array, ""]:
    assert outputs.logits is not None
    return optax.softmax_cross_entropy(outputs.logits, targets).mean()


# It is a mean over examples, so each device can take it over its own shard of the batch.
cross_entropy.by_example = True  # type: ignore[attr-defined]
