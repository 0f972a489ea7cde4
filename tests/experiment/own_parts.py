"""A user's code, which the tests copy to a folder of its own as `mine.py`."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from widths import HIDDEN

from hyperjax.experiment import Evaluator, Result
from hyperjax.nn import FromBall, MobiusDense, ToBall


class Plain(nn.Module):
    """No dtype, a scalar parameter, Flax's own BatchNorm and dropout, and points on a ball."""

    hidden: int = HIDDEN

    @nn.compact
    def __call__(self, images, train):
        x = nn.Dense(self.hidden)(images.mean((1, 2)))
        x = nn.BatchNorm(use_running_average=not train, momentum=0.5)(x)
        x = nn.Dropout(0.2, deterministic=not train)(x)
        x = FromBall()(MobiusDense(4)(ToBall()(x)))
        if train:
            self.make_rng("drop_path")
        return x * self.param("gain", nn.initializers.ones, ())


class Centres(nn.Module):
    num_classes: int
    sharpness: float = 1.0

    @nn.compact
    def __call__(self, features):
        shape = self.num_classes, features.shape[-1]
        centres = self.param("centres", nn.initializers.normal(0.1), shape)
        return -self.sharpness * jnp.sum((features[:, None] - centres) ** 2, -1)


def spread_out(outputs, targets, weight):
    """Its second term is over pairs, so a device's own part of the batch would not do."""
    spread = outputs.embeddings.var(0).sum()
    error = -jnp.sum(targets * nn.log_softmax(outputs.logits), -1).mean()
    return error - weight * spread, {"spread": spread}


@dataclasses.dataclass(frozen=True)
class Norms(Evaluator):
    quantile: float = 0.5

    def measure(self, context):
        norms = np.linalg.norm(context.outputs.features, axis=-1)
        return Result({"norm": np.quantile(norms, self.quantile)})


def keeps_the_map():
    return nn.Conv(2, (1, 1))


class Moodless(nn.Module):
    c: float = 1.0

    def __call__(self, x):
        return x


class Moody(Moodless):
    train: bool = False
