"""Few-shot learning: prototypes of a few images each, tested on classes that were never seen."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from hyperjax import data
from hyperjax.errors import UserError
from hyperjax.evaluation.fewshot import accuracy_of, episode_accuracy, episode_answers
from hyperjax.experiment.evaluators.context import Context
from hyperjax.experiment.evaluators.evaluator import Evaluator, Result, option
from hyperjax.experiment.task import Model, Task
from hyperjax.experiment.train_step import Curvature
from hyperjax.experiment.workdir.record import Record
from hyperjax.models import Outputs, prototype_logits
from hyperjax.report.confusion import confusion
from hyperjax.report.sheets import Cell, Sheet, Values, count
from hyperjax.training.state import Metrics

_DRAWN_EPISODES = 1000  # in the confusion matrix


@dataclasses.dataclass(frozen=True)
class Episodes(Evaluator):
    """Accuracy on episodes of any way and shot."""

    name = "fewshot"
    way: int | None = option("Classes in a few-shot episode. By default the run's.")
    shot: int | None = option("Labelled images of each class in an episode. By default the run's.")
    queries: int | None = option("Images of each class to classify. By default the run's.")
    episodes: int | None = option("Few-shot episodes. By default the run's.")

    def measure(self, context: Context) -> Result:
        run, test = context.run, context.test
        changes = {key: x for key, x in dataclasses.asdict(self).items() if x is not None}
        settings = _test_episode(run.config) | changes
        logits, embeddings, episodes = _episodes(run, test, settings, run.config.seed)
        answers = episode_answers(logits, embeddings, episodes)
        accuracy, interval = accuracy_of(answers)
        answers, drawn = answers[:_DRAWN_EPISODES], episodes[:_DRAWN_EPISODES]
        classes = test.labels[drawn[..., :1]]
        truth = np.broadcast_to(classes, answers.shape).ravel()
        predicted = np.take_along_axis(classes, answers, axis=1).ravel()
        flat_tree = np.arange(len(test.class_names))[:, None], {"class": test.class_names}
        matrix = confusion(truth, predicted, *flat_tree)
        caption = f"{matrix.caption} It counts the queries of {len(drawn):,} episodes."
        values = settings | {"accuracy": accuracy, "interval": interval}
        return Result(values, {"confusion": matrix._replace(caption=caption)})

    def sheet(self, values: Values) -> Sheet:
        row = {
            "Accuracy": Cell(values["accuracy"]),
            "95% interval (±)": Cell(values["interval"]),
            "Queries": count(values["queries"]),
            "Episodes": count(values["episodes"]),
        }
        episode = "{way}-way {shot}-shot".format(**values)
        return Sheet("Few-shot accuracy (%)", ("Episode",), {(episode,): row})


class FewShot(Task):
    unit = "episodes"
    evaluators = (Episodes,)
    keys = ("fewshot",)

    @property
    def training_episode(self) -> dict[str, int]:
        fewshot = self.config.fewshot
        queries = fewshot.train_queries or fewshot.queries
        return {"way": fewshot.train_way, "shot": fewshot.shot, "queries": queries}

    @property
    def images_per_step(self) -> int:
        way, shot, queries = self.training_episode.values()
        return way * (shot + queries)

    def check(self) -> None:
        if self.config.model.head not in ("poincare", "linear"):
            raise UserError("a few-shot model.head is poincare, or linear for Euclidean prototypes")
        if self.config.augment.cutmix:
            raise UserError("augment.cutmix mixes labels, which a few-shot episode cannot use")
        if self.config.augment.alternate_flips:
            raise UserError("augment.alternate_flips needs epochs, which few-shot training lacks")

    def check_data(self, dataset: data.Dataset) -> None:
        for split in filter(None, (dataset.validation, dataset.test)):
            data.draw_episodes(split, **_test_episode(self.config) | {"episodes": 1}, seed=0)

    def load_data(self, source: data.Source | None, **options: Any) -> data.Dataset:
        return data.load_fewshot_dataset(self.config.data.name, source, **options)

    def load_test_set(self, record: Record, source: data.Source) -> tuple[data.Split, Any, bool]:
        return *super().load_test_set(record, source)[:2], True  # Its classes are set apart.

    def feed(self, split: data.Split) -> data.Feed:
        return data.episode_feed(split, self.augmentation, **self.training_episode)

    def loss(self, outputs: Outputs, batch: data.Batch, c: Curvature) -> tuple[Array, Metrics]:
        way, shot, queries = self.training_episode.values()
        size = shot + queries
        turns = np.arange(size if self.config.fewshot.take_turns else 1)
        order = (turns[:, None] + np.arange(size)) % size

        def in_turns(rows: Array) -> Array:
            """The episode as (turns, way, size, d), with another support set in each turn."""
            return rows.reshape(way, size, -1)[:, order].swapaxes(0, 1)

        def nearness(points: Array, c: Curvature = None) -> Array:
            return prototype_logits(points, shot, c, self.config.fewshot.temperature)

        logits = self.with_gain(nearness, in_turns(outputs.embeddings), c)
        of_queries = (in_turns(rows)[:, :, shot:] for rows in outputs[1:])
        outputs = Outputs(*(x.reshape(-1, x.shape[-1]) for x in (logits, *of_queries)))
        targets = jnp.tile(jnp.repeat(jnp.eye(way), queries, axis=0), (len(turns), 1))
        return super().loss(outputs, batch._replace(targets=targets), c)

    def score(self, run: Model, split: data.Split, name: str) -> dict[str, float]:
        count = self.config.fewshot[f"{name}_episodes"]
        settings = _test_episode(self.config) | {"episodes": count}
        accuracy, interval = episode_accuracy(*_episodes(run, split, settings, self.config.seed))
        return {"accuracy": accuracy, "interval": interval, "count": count}

    def majority_accuracy(self, train: data.Split, split: data.Split) -> float:
        return 1 / self.config.fewshot.way  # An episode has as many queries of each class.


def _episodes(
    run: Model, split: data.Split, settings: dict[str, int], seed: int
) -> tuple[Callable, np.ndarray, np.ndarray]:
    """The function from an episode to its logits, the embeddings, and the episodes' indices."""
    indices = data.draw_episodes(split, **settings, seed=seed)
    logits = Partial(_logits(settings["shot"]), c=None if run.network.c is None else run.curvature)
    return logits, run.on_inputs(split.images, "embed").embeddings, indices


@functools.cache
def _logits(shot: int) -> Callable:
    """One function for each shot, so that all the validations of a run share one program."""
    # The temperature does not change which prototype is nearest.
    return functools.partial(prototype_logits, shot=shot, temperature=1.0)


def _test_episode(config: Any) -> dict[str, int]:
    fewshot = config.fewshot
    shape = {"way": fewshot.way, "shot": fewshot.shot, "queries": fewshot.queries}
    return shape | {"episodes": fewshot.test_episodes}
