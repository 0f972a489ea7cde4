"""Classification: a head tells the classes apart, and is tested on other images of them."""

from typing import Any

import numpy as np
from jaxtyping import Array

from hyperjax import data
from hyperjax.evaluation.accuracy import balanced_accuracy, top1
from hyperjax.experiment.task import Model, Task
from hyperjax.experiment.workdir.record import Record


class Classification(Task):
    has_head = True
    keys = ("train.batch_size", "data.validation_fraction", "data.taxonomy", "data.train_on_all")

    def check_data(self, dataset: data.Dataset) -> None:
        """Labels may be on any level of a taxonomy."""

    def score(self, run: Model, split: data.Split, name: str) -> dict[str, float]:
        pairs = run.on_inputs(split.images, name, _prediction), split.labels
        return {"accuracy": top1(*pairs), "balanced_accuracy": balanced_accuracy(*pairs)}

    def majority_accuracy(self, train: data.Split, split: data.Split) -> float:
        classes = len(self.taxonomy.nodes(0) if self.taxonomy else train.class_names)
        commonest = np.bincount(train.labels, minlength=classes)[:classes].argmax()
        return float(np.mean(split.labels == commonest))

    def load_test_set(self, record: Record, source: data.Source) -> tuple[data.Split, Any, bool]:
        known = record.class_names, record.first_label, record.taxonomy
        return data.load_test_set(source, record.preprocessing, *known)


def _prediction(outputs: Any) -> Array:
    return outputs.logits.argmax(-1)
