"""The tasks of `eval.py`: what each depends on, and how it is measured and drawn."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from hyperjax import evaluation
from hyperjax.evaluation import ood, plots
from hyperjax.evaluation.geometry import Space
from hyperjax.experiment import fewshot
from hyperjax.experiment.saved import Result
from hyperjax.experiment.subject import Outliers, Subject
from hyperjax.training.logs import read_rows

DRAWN_IMAGES = 2000  # of the test set in the disk, and of each set of outliers in a histogram
DRAWN_OUTLIERS = 300  # of each set, in the disk


class Task(NamedTuple):
    """`settings` checks and returns all that a result depends on, besides weights and data."""

    settings: Callable[[Subject], dict[str, Any]]
    measure: Callable[[Subject], Result]


def _accuracy(subject: Subject) -> Result:
    test, superclasses, *_ = subject.scored
    values = evaluation.evaluate_accuracy(
        subject.outputs.logits, test.labels, subject.run.class_names, superclasses
    )
    values["overlap"] = subject.scored.overlap
    return Result(values, {"classes": plots.class_accuracy(values)})


def _accuracy_settings(subject: Subject) -> dict[str, Any]:
    superclasses = subject.scored.superclasses
    return {"superclasses": None if superclasses is None else superclasses.tolist()}


def _attacks(subject: Subject) -> Result:
    test, settings = subject.test, subject.settings
    values = evaluation.evaluate_attacks(
        Partial(_logits, subject.run.forward),
        test.images,
        test.labels,
        subject.budget,
        indices=np.sort(subject.sample(len(test.labels), settings.attack_images)),
        seed=settings.seed,
    )
    return Result(values, {"attacks": plots.attack_curves(values)})


def _logits(forward: Callable, images: jax.Array) -> jax.Array:
    return forward(images).logits


def _attack_settings(subject: Subject) -> dict[str, Any]:
    settings = subject.settings
    count = len(subject.test.labels[: settings.attack_images])
    return {"seed": settings.seed, "count": count, **dataclasses.asdict(subject.budget)}


def _ood(subject: Subject) -> Result:
    run, seed, outputs = subject.run, subject.settings.seed, subject.outputs
    inliers = evaluation.ood_scores(outputs.logits, outputs.features)

    def score(name: str, outliers: Outliers, rows: np.ndarray) -> ood.Scores:
        outputs: Any = run.on_inputs(outliers.take(rows), name)
        return evaluation.ood_scores(outputs.logits, outputs.features)

    results = {
        name: evaluation.evaluate_ood(
            inliers, functools.partial(score, name, outliers), len(outliers.images), seed=seed
        )
        for name, outliers in (subject.outliers or _noise(subject)).items()
    }
    return Result({"outliers": results}, {})


def _noise(subject: Subject) -> dict[str, Outliers]:
    count = min(len(subject.test.labels), 2 * DRAWN_IMAGES)
    noise = ood.noise_images((count, *subject.run.preprocessing.shape), subject.settings.seed)
    return {name: Outliers(images) for name, images in noise.items()}


def _outlier_settings(subject: Subject) -> dict[str, Any]:
    outliers = {name: outliers.fingerprint() for name, outliers in subject.outliers.items()}
    return {"seed": subject.settings.seed, "outliers": outliers}


def _geometry(subject: Subject) -> Result:
    run, test, outputs = subject.run, subject.test, subject.outputs
    space = Space(run.curvature, run.network.clip_radius)
    values = evaluation.evaluate_geometry(
        outputs.features, outputs.embeddings, space, seed=subject.settings.seed
    )
    others: dict[str, Any] = {
        name: run.on_inputs(outliers.take(subject.sample(len(outliers.images), DRAWN_IMAGES)), name)
        for name, outliers in subject.outliers.items()
    }
    rows = subject.sample(len(test.labels), DRAWN_IMAGES)
    sets = {"test images": outputs, **others}
    pictures = {
        "disk": plots.disk(
            outputs.embeddings[rows],
            test.labels[rows],
            test.class_names,
            space,
            {name: other.embeddings[:DRAWN_OUTLIERS] for name, other in others.items()},
            None if run.is_fewshot else run.classify,
        ),
        "distances": plots.distance_histograms(
            {name: (each.features, each.embeddings) for name, each in sets.items()}, space
        ),
    }
    if training := [
        row for row in read_rows(run.workdir / "metrics.jsonl", run.step) if "loss" in row
    ]:
        pictures["training"] = plots.training_curves(training)
    if paths := read_rows(run.workdir / "paths.jsonl", run.step, {"labels", "embeddings"}):
        names = [run.class_names[label] for label in paths[0]["labels"]]
        embeddings = np.array([row["embeddings"] for row in paths])
        pictures["paths"] = plots.embedding_paths(embeddings, names, space)
    if space.c and space.clip_radius is not None:
        pictures["clip_radius"] = plots.allowed_radius(space)
    return Result(values, pictures)


def _fewshot(subject: Subject) -> Result:
    values = fewshot.score_episodes(subject.run, subject.test, **_episodes(subject))
    return Result(values, {})


def _episodes(subject: Subject) -> dict[str, Any]:
    return {
        name: getattr(subject.settings, name) for name in ("way", "shot", "queries", "episodes")
    }


# Cheapest first, so that a mistake shows before the attacks have run.
TASKS = {
    "accuracy": Task(_accuracy_settings, _accuracy),
    "fewshot": Task(_episodes, _fewshot),
    "ood": Task(_outlier_settings, _ood),
    "geometry": Task(_outlier_settings, _geometry),
    "attacks": Task(_attack_settings, _attacks),
}
