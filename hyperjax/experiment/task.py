"""A task: a training step, with the data that it trains on and the score that judges it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, Protocol, cast

from ml_collections import ConfigDict

from hyperjax import data
from hyperjax.data.feeds.batches import check_batch_size
from hyperjax.errors import UserError
from hyperjax.experiment import registry
from hyperjax.experiment.train_step import TrainStep
from hyperjax.experiment.workdir.record import Record
from hyperjax.hashing import NO_CHECKSUMS, Checksums
from hyperjax.models import Network

# The length of a run that sets neither `train.steps` nor `train.epochs` is the longer of these.
_EPOCHS, _FEWEST_STEPS = 10, 500


class Model(Protocol):
    """As much of a `Run` as the shipped tasks need in order to score it."""

    @property
    def network(self) -> Network: ...

    @property
    def curvature(self) -> float: ...

    def on_inputs(self, inputs: Any, description: str, keep: Callable = ..., /) -> Any: ...


@dataclasses.dataclass(frozen=True)
class Task(TrainStep):
    """Subclass it, and write `score` and `loss`. Further fields are set by `task_args`."""

    #: Whether the network ends in a head. Without one, `model.head` only chooses the geometry.
    has_head: ClassVar[bool] = False
    #: What the score's "count" counts.
    unit: ClassVar[str] = "images"
    #: The subclasses of `Evaluator` that `eval.py` runs besides the shipped ones that apply.
    evaluators: ClassVar[tuple[type, ...]] = ()
    #: The config's keys, or sections, that this task reads and some other task does not.
    keys: ClassVar[tuple[str, ...]] = ()

    def score(self, run: Model, split: data.Split, name: str) -> dict[str, float]:
        """Scores from 0 to 1 on the "validation" or "test" split. The first chooses the weights."""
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
        """`options` are the arguments that all loaders of `hyperjax.data` have in common."""
        settings = self.config.data
        options |= {"validation_fraction": settings.validation_fraction, "seed": self.config.seed}
        options |= {"taxonomy": settings.taxonomy, "train_on_all": settings.train_on_all}
        return data.load_dataset(settings.name, source, **options)

    def load_test_set(self, record: Record, source: data.Source) -> tuple[data.Split, Any, bool]:
        """Other data to test a run on, as `hyperjax.data.load_test_set` returns it."""
        dataset = self.dataset(source, record.preprocessing)
        return dataset.test or dataset.train, dataset.taxonomy, False

    def feed(self, split: data.Split) -> data.Feed:
        train, seed, workers = self.config.train, self.config.seed, self.config.data.workers
        return data.batch_feed(
            split, self.augmentation, batch_size=train.batch_size, seed=seed, workers=workers
        )

    # The rest is for a task to use, rather than to replace.

    @property
    def augmentation(self) -> data.Augmentation:
        names = (field.name for field in dataclasses.fields(data.Augmentation))
        return data.Augmentation(**{name: self.config.augment[name] for name in names})

    def dataset(
        self,
        source: data.Source | None,
        preprocessing: data.Preprocessing | None = None,
        seen: Checksums = NO_CHECKSUMS,
    ) -> data.Dataset:
        settings = self.config.data
        return self.load_data(
            source or settings.path,
            image_size=settings.image_size,
            crop_fraction=settings.crop_fraction,
            fit=settings.fit,
            tfds_dir=settings.tfds_dir,
            channels=3 if self.config.model.pretrained else None,
            preprocessing=preprocessing,
            seen=seen,
        )

    def total_steps(self, training_images: int) -> int:
        train = self.config.train
        steps = math.ceil((train.epochs or _EPOCHS) * training_images / self.images_per_step)
        return train.steps or (steps if train.epochs else max(steps, _FEWEST_STEPS))


def shipped_tasks() -> list[type[Task]]:
    return [cast(type[Task], registry.find(name, "task").factory) for name in registry.TASKS]


def task_of(config: ConfigDict, for_training: bool = False) -> Task:
    """Only training needs the loss, so a run that is merely opened does not import it."""
    task = registry.configured(config, "task")
    if not (isinstance(task.factory, type) and issubclass(task.factory, Task)):
        raise UserError(f"the task {task.name} must be a subclass of hyperjax.experiment.Task")
    fields: dict[str, Any] = dict.fromkeys(field.name for field in dataclasses.fields(TrainStep))
    if for_training:
        loss = fields["criterion"] = registry.configured(config, "train.loss")
        if isinstance(loss.factory, type):  # Its instances can be called.
            fields["criterion"] = registry.Component(loss.name, loss.make(), {})
    return task.make(**fields | {"config": config})
