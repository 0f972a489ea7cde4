"""Classification: a head tells the classes apart, and is tested on other images of them."""

from typing import Any

import jax
from jaxtyping import Array

from hyperjax import data
from hyperjax.evaluation.accuracy import top1
from hyperjax.experiment.run import Run
from hyperjax.experiment.tasks.task import Curvature, Task
from hyperjax.models import Outputs
from hyperjax.training.step import Metrics


class Classification(Task):
    has_head = True
    keys = ("train.batch_size", "train.ball_rate_scale", "data.validation_fraction")

    @property
    def by_example(self) -> bool:
        return getattr(self.criterion.factory, "by_example", False)

    def loss(self, outputs: Outputs, batch: data.Batch, c: Curvature) -> tuple[Array, Metrics]:
        assert outputs.logits is not None
        classes = outputs.logits.shape[-1]
        targets = jax.nn.one_hot(batch.labels, classes)
        if batch.patches is not None:
            labels, shares = batch.patches
            targets += shares[:, None] * (jax.nn.one_hot(labels, classes) - targets)
        return self.classification_loss(outputs, targets, c)

    def score(self, run: Run, split: data.Split, part: str) -> dict[str, float]:
        return {"accuracy": top1(run.on_inputs(split.images, part, _prediction), split.labels)}

    def load_test_set(self, run: Run, source: data.Source) -> tuple[data.Split, Any, bool]:
        first_label = run.record.first_label
        return data.load_test_set(source, run.preprocessing, run.class_names, first_label)


def _prediction(outputs: Any) -> Array:
    return outputs.logits.argmax(-1)
