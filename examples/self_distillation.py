"""Self-distillation, in which the moving average of the weights teaches the network.

The teacher sees the mirror image of what the student sees, as a second view.

python sweep.py --config=examples/self_distillation.py --variants=distilled,labels_only --seeds=3
"""

import dataclasses

import jax
from ml_collections import ConfigDict

from hyperjax.configs import cifar100_fast
from hyperjax.data import Batch
from hyperjax.errors import UserError
from hyperjax.experiment import Classification, State


@dataclasses.dataclass(frozen=True)
class SelfDistillation(Classification):
    weight: float = 0.5  # of the teacher's probabilities in the targets, at the last step
    temperature: float = 1.0

    def check(self) -> None:
        super().check()
        if not self.config.train.average_decay:
            raise UserError("the teacher is the weights' moving average: set train.average_decay")

    def targets(self, state: State, batch: Batch, logits: jax.Array) -> jax.Array:
        """The teacher's weight rises from 0, since it knows nothing at first."""
        teacher = self.network.apply(state.average, batch.images[:, :, ::-1]).logits
        weight = self.weight * state.step / self.total_steps(self.training_images)
        labels = super().targets(state, batch, logits)
        return (1 - weight) * labels + weight * jax.nn.softmax(teacher / self.temperature)


VARIANTS = {"distilled": {}, "labels_only": {"task_args.weight": 0.0}}


def get_config() -> ConfigDict:
    config = cifar100_fast.get_config()
    config.task = "examples.self_distillation:SelfDistillation"
    config.train.average_decay = 0.9
    return config
