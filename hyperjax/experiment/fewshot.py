"""A few-shot run's accuracy on episodes of any way and shot."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.tree_util import Partial
from ml_collections import ConfigDict

from hyperjax import data
from hyperjax.evaluation.fewshot import episode_accuracy
from hyperjax.experiment.run import Run
from hyperjax.models import prototype_logits


def score_episodes(run: Run, split: data.Split, **changes: int | None) -> dict[str, Any]:
    """Mean accuracy and its 95% interval. `changes` are way, shot, queries or episodes."""
    settings = _settings(run.config) | {k: v for k, v in changes.items() if v is not None}
    indices = data.draw_episodes(split, **settings, seed=run.config.seed)
    embeddings = np.asarray(run.on_inputs(split.images, "embed").embeddings)
    c = run.curvature if run.network.hyperbolic else None
    logits = Partial(_logits(settings["shot"]), c=c)
    accuracy, interval = episode_accuracy(logits, embeddings, indices)
    return settings | {"accuracy": accuracy, "interval": interval}


@functools.cache
def _logits(shot: int) -> Callable:
    """One function for each shot, so that all the validations of a run share one program."""
    # The temperature does not change which prototype is nearest.
    return functools.partial(prototype_logits, shot=shot, temperature=1.0)


def check_episodes(config: ConfigDict, dataset: data.Dataset) -> None:
    """Refuse now, not after training, episodes that the validation or test classes cannot fill."""
    for split in (dataset.validation, dataset.test):
        if split is not None:
            data.draw_episodes(split, **_settings(config) | {"episodes": 1}, seed=0)


def _settings(config: ConfigDict) -> dict[str, int]:
    fewshot = config.fewshot
    shape = {"way": fewshot.way, "shot": fewshot.shot, "queries": fewshot.queries}
    return shape | {"episodes": fewshot.test_episodes}
