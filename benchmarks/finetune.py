"""The choices in `finetune`: python benchmarks/finetune.py CONFIG OTHER_IMAGES [--config.KEY=VALUE]

Both tables use only the training images, in five folds, and their features without flips. The
first has the accuracy of each way to scale the features, at its best rate. The second has the
AUROC of each outlier score, against a fifth of the classes held out, and against OTHER_IMAGES.
"""

import contextlib
import io
import sys
import tempfile
from collections.abc import Iterator

import numpy as np
import timing
from frozen_features import folds, frozen_backbone
from ml_collections import ConfigDict

from hyperjax import data
from hyperjax.cli.settings import split_settings
from hyperjax.config import override
from hyperjax.evaluation import detection_metrics, ood_scores
from hyperjax.experiment import Run, load, train_and_evaluate

LINEAR = {"model.head": "linear", "model.clip_radius": None}
# The keys, the mean norm that the features are scaled to, and the rates to try.
WAYS = {
    "unscaled": ({}, None, (0.003, 0.01, 0.03)),
    "mean norm 0.7": ({}, 0.7, (0.01, 0.03, 0.1)),
    "a learned projection": ({"model.feature_dim": 128}, 0.7, (0.003, 0.01, 0.03)),
    "linear, unscaled": (LINEAR, None, (0.001, 0.003, 0.01)),
    "linear, mean norm 2.8": (LINEAR, 2.8, (0.01, 0.03, 0.1)),
}


def scaled(x: np.ndarray, reference: np.ndarray, norm: float | None) -> np.ndarray:
    """What `model.feature_norm` does, but once for all folds, which then share one program."""
    return x * (norm / np.linalg.norm(reference, axis=-1).mean() if norm else 1)


def trained(
    config: ConfigDict, x: np.ndarray, y: np.ndarray, rows: np.ndarray, rest: np.ndarray
) -> Run:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        arrays = {"train": (x[rows], y[rows]), "test": (x[rest], y[rest])}
        return load(train_and_evaluate(config, folder, data=arrays)[0])


def scaling(config: ConfigDict, rows: np.ndarray, y: np.ndarray) -> Iterator[list[str]]:
    for name, (keys, norm, rates) in WAYS.items():
        x, trials = scaled(rows, rows, norm), []
        for rate in rates:
            changed, results = override(config, keys | {"train.learning_rate": rate}), []
            for held in np.arange(5)[:, None] == folds(y):
                logits, features, _ = trained(changed, x, y, ~held, held)(x[held])
                norms = np.linalg.norm(features, axis=-1)
                radii = np.minimum(norms, 1)
                results.append(
                    [
                        np.mean(logits.argmax(-1) == y[held]),
                        np.mean(norms > 1),
                        radii.std() / radii.mean(),
                    ]
                )
            trials.append((*np.mean(results, 0), rate))
        *shares, rate = max(trials)
        yield [
            name,
            str(rate),
            *(f"{share:.1%}" for share in shares[: 1 if "linear" in name else 3]),
        ]


def detection(
    config: ConfigDict, x: np.ndarray, y: np.ndarray, others: np.ndarray
) -> Iterator[list[str]]:
    areas: dict[str, list] = {}
    for fold in range(5):
        is_known, held = y % 5 != fold, folds(y) == fold
        run = trained(config, x, y, is_known & ~held, is_known & held)
        bank = run(x[is_known & ~held]).features
        known, *outliers = (
            ood_scores(*run(each)[:2], bank) for each in (x[is_known & held], x[~is_known], others)
        )
        for name, scores in known.items():
            areas.setdefault(name, []).append(
                [detection_metrics(scores, each[name])["auroc"] for each in outliers]
            )
    for name, rows in areas.items():
        yield [name, *(f"{area:.3f}" for area in np.mean(rows, 0))]


def main() -> None:
    settings, (choice, other_images) = split_settings(sys.argv[1:], "--config.")
    plan, frozen = frozen_backbone(choice, settings)
    config, train = override(plan.record.config, {"model.feature_norm": None}), plan.dataset.train
    x = frozen.features(train.images)
    others = frozen.features(data.load_images(other_images, plan.record.preprocessing)[0])
    usual = [scaled(each, x, plan.record.config.model.feature_norm) for each in (x, others)]
    timing.print_setting("flax")
    timing.print_table(
        ["score", "held-out classes", "other images"],
        detection(config, usual[0], train.labels, usual[1]),
    )
    timing.print_table(
        ["features", "rate", "accuracy", "clipped", "spread of the radius"],
        scaling(config, x, train.labels),
    )


if __name__ == "__main__":
    main()
