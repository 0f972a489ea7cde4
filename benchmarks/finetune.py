"""`finetune` beside its baseline: python benchmarks/finetune.py CONFIG OTHER_IMAGES [FLAGS]

The first table cross-validates both heads and standardised logistic regression in five folds, on
three of scikit-learn's data sets and on the features of the config's training images, without
flips. The second has the AUROC of each outlier score on those features, against a fifth of the
classes held out, and against OTHER_IMAGES. Flags look like --config.KEY=VALUE.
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
from scipy.special import softmax
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hyperjax import data
from hyperjax.cli.settings import split_settings
from hyperjax.config import override
from hyperjax.configs import HEAD_VARIANTS
from hyperjax.evaluation import detection_metrics, ood_scores
from hyperjax.experiment import Run, load, train_and_evaluate

HEADS = {name: HEAD_VARIANTS[name] for name in ("clipped", "linear")}
TABLES = ("wine", "breast_cancer", "digits")


def trained(
    config: ConfigDict, x: np.ndarray, y: np.ndarray, rows: np.ndarray, rest: np.ndarray
) -> Run:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        arrays = {"train": (x[rows], y[rows]), "test": (x[rest], y[rest])}
        return load(train_and_evaluate(config, folder, data=arrays)[0])


def beside_logistic_regression(config: ConfigDict, x: np.ndarray, y: np.ndarray) -> Iterator[str]:
    """The accuracy and the log loss of each head, and then of the baseline."""
    for keys in [*HEADS.values(), None]:
        found = np.empty((len(y), y.max() + 1))
        for held in np.arange(5)[:, None] == folds(y):
            if keys is None:
                baseline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
                found[held] = baseline.fit(x[~held], y[~held]).predict_proba(x[held])
            else:
                logits = trained(override(config, keys), x, y, ~held, held)(x[held]).logits
                found[held] = softmax(np.float64(logits), -1)
        found /= found.sum(-1, keepdims=True)  # The baseline's may be rounded to float32.
        yield f"{100 * np.mean(found.argmax(-1) == y):.1f} / {log_loss(y, found):.3f}"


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
    config, train = plan.record.config, plan.dataset.train
    x = frozen.features(train.images)
    others = frozen.features(data.load_images(other_images, plan.record.preprocessing)[0])
    tables = {name: getattr(datasets, f"load_{name}")(return_X_y=True) for name in TABLES}
    tables["the images' features"] = x, train.labels
    timing.print_setting("flax")
    timing.print_table(
        ["accuracy (%) / log loss", *HEADS, "logistic regression"],
        ([name, *beside_logistic_regression(config, *table)] for name, table in tables.items()),
    )
    timing.print_table(
        ["score", "held-out classes", "other images"], detection(config, x, train.labels, others)
    )


if __name__ == "__main__":
    main()
