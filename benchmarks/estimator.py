"""The estimator beside logistic regression: python benchmarks/estimator.py [FILE.npz ...]

Accuracy is by five-fold cross-validation, on scikit-learn's own data sets and on each FILE. That
has the arrays `image` or `features`, and `label`, of which up to 5,000 random rows are used.
Speed is on generated rows, and the logistic regression always follows a `StandardScaler`.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import timing
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hyperjax.sklearn import HyperbolicClassifier

MODELS = HyperbolicClassifier(), make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
SHAPES = (10_000, 20, 2), (10_000, 100, 10), (30_000, 384, 50), (100_000, 50, 5), (1_000_000, 20, 3)

FRESH_PROCESS = """
import time, numpy as np, psutil, resource
from hyperjax.sklearn import HyperbolicClassifier
random = np.random.default_rng(0)
X = random.standard_normal(({rows}, {columns}), np.{dtype})
y = X[:, :3].argmax(1)
start, before = time.perf_counter(), psutil.Process().memory_info().rss
HyperbolicClassifier().fit(X, y)
print(time.perf_counter() - start, resource.getrusage(0).ru_maxrss * 1024 - before, X.nbytes)
"""


def data_sets(files: list[Path]) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for name in "iris", "wine", "breast_cancer", "digits":
        yield name, *getattr(datasets, f"load_{name}")(return_X_y=True)
    x, progression = datasets.load_diabetes(return_X_y=True, scaled=False)
    yield (
        "diabetes, in thirds",
        x,
        np.digitize(progression, np.quantile(progression, [1 / 3, 2 / 3])),
    )
    for file in files:
        arrays = np.load(file)
        x, y = arrays["image" if "image" in arrays else "features"], arrays["label"]
        rows = np.random.default_rng(0).permutation(len(y))[:5000]
        yield file.stem, x[rows].reshape(len(rows), -1).astype(np.float32), y[rows]


def accuracy(name: str, x: np.ndarray, y: np.ndarray) -> list[str]:
    # Small sets are shuffled and split several times, since one row is worth up to 0.7 points.
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=max(3000 // len(y), 1), random_state=0)
    scoring = ["accuracy", "neg_log_loss"]
    both = [cross_validate(model, x, y, cv=folds, scoring=scoring) for model in MODELS]
    return [
        name,
        f"{x.shape[0]:,} × {x.shape[1]:,} × {len(np.unique(y))}",
        " / ".join(f"{100 * each['test_accuracy'].mean():.1f}" for each in both),
        " / ".join(f"{-each['test_neg_log_loss'].mean():.3f}" for each in both),
        " / ".join(timing.figure(1e3 * each["fit_time"][1:].mean()) for each in both),
    ]


def speed(rows: int, columns: int, classes: int) -> list[str]:
    """Each fit has another number of rows. The first one, which compiles, is not counted."""
    shape = {"n_informative": columns // 2, "n_redundant": columns // 4, "n_classes": classes}
    x, y = datasets.make_classification(rows, columns, **shape, random_state=0)
    seconds = np.zeros((4, 2))
    for turn, index in np.ndindex(seconds.shape):
        start = time.perf_counter()
        MODELS[index].fit(x[7 * turn :], y[7 * turn :])
        seconds[turn, index] = time.perf_counter() - start
    ours, theirs = np.median(seconds[1:], axis=0)
    times = map(timing.milliseconds, (ours, theirs))
    return [f"{rows:,} × {columns} × {classes}", *times, f"{ours / theirs:.2f}"]


def first_fit(rows: int, columns: int, dtype: str) -> list[str]:
    code = FRESH_PROCESS.format(rows=rows, columns=columns, dtype=dtype)
    seconds, added, own = map(float, subprocess.check_output([sys.executable, "-c", code]).split())
    return [
        f"{rows:,} × {columns}, {dtype}",
        f"{seconds:.1f} s",
        *map(timing.megabytes, (own, added)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", type=Path, nargs="*")
    files = parser.parse_args().files
    timing.print_setting("scikit-learn")
    # First, since a child's peak memory starts at what this process holds.
    sizes = (150, 13, "float64"), (1_000_000, 100, "float64"), (1_000_000, 100, "float32")
    header = "in a new process", "first fit", "the rows' memory", "the fit adds"
    timing.print_table(header, (first_fit(*size) for size in sizes))
    shape = "rows × columns × classes"
    header = "ours / logistic regression", shape, "accuracy", "log loss", "ms for a fit"
    timing.print_table(header, (accuracy(*each) for each in data_sets(files)))
    header = shape, "ours", "logistic regression", "ours over theirs"
    timing.print_table(header, (speed(*each) for each in SHAPES))


if __name__ == "__main__":
    main()
