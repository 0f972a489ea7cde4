"""What every task has. The defaults are for shuffled batches of labelled images."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, cast

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from hyperjax import data
from hyperjax.data.feeds.batches import check_batch_size
from hyperjax.errors import UserError
from hyperjax.experiment import parts
from hyperjax.experiment.losses import LOSSES
from hyperjax.experiment.tasks import TASKS
from hyperjax.models import Outputs
from hyperjax.training.step import Metrics

if TYPE_CHECKING:
    from hyperjax.experiment.evaluators.evaluator import Evaluator
    from hyperjax.experiment.run import Run

#: The ball's c in this step, or None in a Euclidean network.
Curvature = Float[Array, ""] | float | None

# The length of a run that sets neither `train.steps` nor `train.epochs` is the longer of these.
_EPOCHS, _FEWEST_STEPS = 10, 500


@dataclasses.dataclass(frozen=True)
class Task:
    """Subclass it, and write `loss` and `score`. Further fields are set by `task_args`."""

    config: ConfigDict
    #: That of the training data. It is set once that has been read.
    taxonomy: data.Taxonomy | None = dataclasses.field(default=None, kw_only=True)
    #: Within `loss`, the network's `with_gain`, for a task that makes logits of the embeddings.
    with_gain: Callable[..., Array] | None = dataclasses.field(default=None, kw_only=True)

    #: Whether the network ends in a head. Without one, `model.head` only chooses the geometry.
    has_head: ClassVar[bool] = False
    #: What the score's "count" counts.
    unit: ClassVar[str] = "images"
    #: Those that `eval.py` runs besides the shipped ones that apply.
    evaluators: ClassVar[tuple[type[Evaluator], ...]] = ()
    #: The keys, or sections, that it reads and some other task does not.
    keys: ClassVar[tuple[str, ...]] = ()

    def loss(self, outputs: Outputs, batch: data.Batch, c: Curvature) -> tuple[Array, Metrics]:
        """The loss of one step's whole batch, and further numbers to log."""
        raise UserError(f"the task {self.config.task} has no method loss")

    def score(self, run: Run, split: data.Split, part: str) -> dict[str, float]:
        """Shares from 0 to 1 on the "validation" or "test" part. The first chooses the weights."""
        raise UserError(f"the task {self.config.task} has no method score")

    def majority_accuracy(self, train: data.Split, split: data.Split) -> float | None:
        """What a run that has learned nothing would score on `split`, if that is known."""
        return None

    def check(self) -> None:
        """Refuse a config that cannot run, before any data is read."""
        if self.images_per_step == self.config.train.batch_size:
            check_batch_size(self.config.train.batch_size, self.augmentation)

    def check_data(self, dataset: data.Dataset) -> None:
        """Refuse, before training, data that could not be scored after it."""
        if dataset.taxonomy and dataset.taxonomy.coarse:
            raise UserError(f"the task {self.config.task} cannot use labels above a class")

    def load_data(self, source: data.Source | None, **options: Any) -> data.Dataset:
        """`options` are the arguments that all loaders of `hyperjax.data` share."""
        settings = self.config.data
        options |= {"validation_fraction": settings.validation_fraction, "seed": self.config.seed}
        return data.load_dataset(settings.name, source, taxonomy=settings.taxonomy, **options)

    def load_test_set(self, run: Run, source: data.Source) -> tuple[data.Split, Any, bool]:
        """Other data to test on, as `hyperjax.data.load_test_set` returns it."""
        dataset = self.dataset(source, data.Earlier(run.preprocessing))
        return dataset.test, dataset.taxonomy, False

    def feed(self, split: data.Split) -> data.Feed:
        config = self.config
        return data.batch_feed(
            split,
            self.augmentation,
            batch_size=config.train.batch_size,
            seed=config.seed,
            workers=config.data.workers,
        )

    @property
    def images_per_step(self) -> int:
        return self.config.train.batch_size

    @property
    def by_example(self) -> bool:
        """Whether `loss` is a mean over examples, so that a device needs only its own."""
        return False

    # The rest is for a task to use, rather than to replace.

    @property
    def augmentation(self) -> data.Augmentation:
        fields = dataclasses.fields(data.Augmentation)
        return data.Augmentation(
            **{field.name: self.config.augment[field.name] for field in fields}
        )

    @property
    def criterion(self) -> parts.Part:
        """The function that `train.loss` names, or the instance if it names a class."""
        part = parts.configured(self.config, "train.loss", LOSSES)
        return parts.Part(part.name, part.make(), {}) if isinstance(part.factory, type) else part

    def classification_loss(
        self, outputs: Outputs, targets: Float[Array, "batch classes"], c: Curvature
    ) -> tuple[Array, Metrics]:
        """The config's `train.loss` on smoothed targets, with the accuracy to log."""
        assert outputs.logits is not None
        smoothed = optax.smooth_labels(targets, self.config.train.label_smoothing)
        result = self.criterion.make(outputs, smoothed, c=c, taxonomy=self.taxonomy)
        value, metrics = result if isinstance(result, tuple) else (result, {})
        accuracy = jnp.mean(outputs.logits.argmax(-1) == targets.argmax(-1))
        return value, {"accuracy": accuracy, **metrics}

    def dataset(self, source: data.Source | None, earlier: data.Earlier | None) -> data.Dataset:
        settings = self.config.data
        return self.load_data(
            source or settings.path,
            image_size=settings.image_size,
            crop_fraction=settings.crop_fraction,
            tfds_dir=settings.tfds_dir,
            channels=3 if self.config.model.pretrained else None,
            earlier=earlier,
        )

    def total_steps(self, training_images: int) -> int:
        train = self.config.train
        steps = math.ceil((train.epochs or _EPOCHS) * training_images / self.images_per_step)
        return train.steps or (steps if train.epochs else max(steps, _FEWEST_STEPS))


def shipped_tasks() -> list[type[Task]]:
    return [cast(type[Task], parts.find(name, TASKS, "task").factory) for name in TASKS]


def task_of(config: ConfigDict) -> Task:
    part = parts.configured(config, "task", TASKS)
    if not (isinstance(part.factory, type) and issubclass(part.factory, Task)):
        raise UserError(f"the task {part.name} must be a subclass of hyperjax.experiment.Task")
    return part.make(config=config, taxonomy=None, with_gain=None)
