"""Classification: a head tells the classes apart, and is tested on other images of them."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from hyperjax import data
from hyperjax.evaluation.accuracy import top1
from hyperjax.experiment.run import Run
from hyperjax.experiment.tasks.task import Curvature, Task
from hyperjax.models import Outputs
from hyperjax.training.step import Metrics


class Classification(Task):
    has_head = True
    keys = ("train.batch_size", "data.validation_fraction", "data.taxonomy")

    @property
    def by_example(self) -> bool:
        is_unchanged = type(self).loss is Classification.loss
        return is_unchanged and getattr(self.criterion.factory, "by_example", False)

    def check_data(self, dataset: data.Dataset) -> None:
        """Labels may be on any level of a taxonomy."""

    def loss(self, outputs: Outputs, batch: data.Batch, c: Curvature) -> tuple[Array, Metrics]:
        assert outputs.logits is not None
        targets = self._targets(batch.labels, outputs.logits)
        if batch.patches is not None:
            labels, shares = batch.patches
            targets += shares[:, None] * (self._targets(labels, outputs.logits) - targets)
        return self.classification_loss(outputs, targets, c)

    def _targets(self, labels: Array, logits: Array) -> Array:
        """An inner node's label is shared among its classes as the network now believes.

        Cross-entropy then has the gradient of -log P(one of those classes).
        """
        if not (self.taxonomy and self.taxonomy.coarse):
            return jax.nn.one_hot(labels, logits.shape[-1])
        possible = jax.numpy.asarray(self.taxonomy.covers)[labels]
        return jax.nn.softmax(jax.lax.stop_gradient(logits), where=possible)

    def score(self, run: Run, split: data.Split, part: str) -> dict[str, float]:
        return {"accuracy": top1(run.on_inputs(split.images, part, _prediction), split.labels)}

    def majority_accuracy(self, train: data.Split, split: data.Split) -> float:
        classes = len(self.taxonomy.nodes(0) if self.taxonomy else train.class_names)
        commonest = np.bincount(train.labels, minlength=classes)[:classes].argmax()
        return float(np.mean(split.labels == commonest))

    def load_test_set(self, run: Run, source: data.Source) -> tuple[data.Split, Any, bool]:
        known = run.class_names, run.record.first_label, run.record.taxonomy
        return data.load_test_set(source, run.preprocessing, *known)


def _prediction(outputs: Any) -> Array:
    return outputs.logits.argmax(-1)
