"""The accuracy by which a run is validated and tested."""

from typing import Any

import numpy as np
from jax.tree_util import Partial

from hyperjax import data
from hyperjax.experiment.fewshot import score_episodes
from hyperjax.experiment.run import Run, apply_to_pixels


def validation_accuracy(run: Run, dataset: data.Dataset) -> float:
    assert dataset.validation is not None
    if run.is_fewshot:
        episodes = run.config.fewshot.validation_episodes
        return score_episodes(run, dataset.validation, episodes=episodes)["accuracy"]
    return _accuracy(run, dataset.validation, "validate")


def final_scores(run: Run, dataset: data.Dataset) -> dict[str, Any]:
    scores = _test_scores(run, dataset.test) if run.config.train.test else {}
    if dataset.validation is not None:
        scores["validation_accuracy"] = validation_accuracy(run, dataset)
    scored = (part for part in dataset.overlap if f"{part}_accuracy" in scores)
    return scores | {f"{part}_overlap": dataset.overlap[part] for part in scored}


def _test_scores(run: Run, split: data.Split) -> dict[str, Any]:
    """In a few-shot run `test_count` counts episodes, and `test_interval` is the 95% interval."""
    if run.is_fewshot:
        test = score_episodes(run, split)
        scores = {f"test_{key}": test[key] for key in ("accuracy", "interval")}
        return scores | {"test_count": test["episodes"]}
    return {"test_accuracy": _accuracy(run, split, "test"), "test_count": len(split.labels)}


def _accuracy(run: Run, split: data.Split, description: str) -> float:
    predictions = apply_to_pixels(Partial(_predict, run.forward), split.images, description)
    return float(np.mean(predictions == split.labels))


def _predict(forward: Partial, images: Any) -> Any:
    return forward(images).logits.argmax(-1)
