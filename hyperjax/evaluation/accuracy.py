"""A classifier's accuracy and calibration."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from hyperjax.errors import UserError

CALIBRATION_BINS = 15


def probabilities(logits: Float[np.ndarray, "n classes"]) -> Float[np.ndarray, "n classes"]:
    """The softmax of `logits`, in float64."""
    from scipy.special import softmax

    return softmax(logits.astype(np.float64), axis=-1)


def top1(predictions: Int[np.ndarray, " n"], labels: Int[np.ndarray, " n"]) -> float:
    return float(np.mean(predictions == labels))


def balanced_accuracy(predictions: Int[np.ndarray, " n"], labels: Int[np.ndarray, " n"]) -> float:
    """The mean, over the classes that have images, of each class's accuracy."""
    counts = np.bincount(labels)
    return float(
        np.mean(np.bincount(labels, predictions == labels)[counts > 0] / counts[counts > 0])
    )


def wilson_interval(accuracy: float, count: int) -> tuple[float, float]:
    """The 95% interval of an accuracy on `count` independent images (Wilson 1927).

    >>> print("{:.3f} to {:.3f}".format(*wilson_interval(1.0, 13)))
    0.772 to 1.000
    """
    weight = 1.959964**2 / count
    radius = math.sqrt(weight * accuracy * (1 - accuracy) + weight**2 / 4)
    low, high = ((accuracy + weight / 2 + sign * radius) / (1 + weight) for sign in (-1, 1))
    return max(low, 0.0), min(high, 1.0)


def check_predictions(
    logits: Float[np.ndarray, "n classes"], labels: Int[np.ndarray, " n"]
) -> None:
    """Refuse logits and labels from which any result would be wrong."""
    if logits.ndim != 2 or labels.shape != logits.shape[:1] or not len(labels):
        raise UserError(
            "Expected logits of shape (images, classes) and labels of shape (images,) for at "
            f"least one image, not {logits.shape} and {labels.shape}."
        )
    if labels.min() < 0 or labels.max() >= logits.shape[1]:
        raise UserError(
            f"The labels run from {labels.min()} to {labels.max()}, "
            f"but the model has {logits.shape[1]} classes."
        )
    if count := np.sum(~np.isfinite(logits).all(-1)):
        raise UserError(f"The logits of {count} of {len(labels)} images are not finite.")


def evaluate_accuracy(
    logits: Float[np.ndarray, "n classes"],
    labels: Int[np.ndarray, " n"],
    class_names: Sequence[str] | None = None,
    superclasses: ArrayLike | None = None,
    calibrate: Callable[[np.ndarray], Any] = np.asarray,
) -> dict[str, Any]:
    """Top-1, balanced, top-5 and per-class accuracy, and the expected calibration error.

    With `superclasses`, one for each class, also the fraction of mistakes that stay inside the
    true superclass. A result that does not apply, such as top-5 of three classes, is None.
    The calibration error is that of the logits after `calibrate`.

    >>> evaluate_accuracy(np.array([[2.0, 0.0], [1.0, 0.0]]), np.array([0, 1]))["top1"]
    0.5
    """
    logits, labels = np.asarray(logits), np.asarray(labels)
    check_predictions(logits, labels)
    classes = logits.shape[1]
    ranking = np.argsort(-logits, kind="stable")[:, :5]
    correct = ranking[:, 0] == labels
    counts = np.bincount(labels, minlength=classes)
    hits = np.bincount(labels, correct, minlength=classes)
    names = map(str, range(classes)) if class_names is None else class_names
    return {
        "count": len(labels),
        "top1": top1(ranking[:, 0], labels),
        "interval": wilson_interval(float(correct.mean()), len(labels)),
        "balanced": balanced_accuracy(ranking[:, 0], labels),
        "top5": float((ranking == labels[:, None]).any(-1).mean()) if classes > 5 else None,
        **_calibration(probabilities(np.asarray(calibrate(logits))).max(-1), correct),
        **_hierarchy(labels[~correct], ranking[~correct, 0], superclasses),
        "per_class": [
            {"name": name, "count": int(count), "accuracy": float(hit / count) if count else None}
            for name, count, hit in zip(names, counts, hits, strict=True)
        ],
    }


def _calibration(confidence: np.ndarray, correct: np.ndarray) -> dict[str, Any]:
    bin_of = np.ceil(confidence * CALIBRATION_BINS)
    bins = [
        {
            "count": int(inside.sum()),
            "confidence": float(confidence[inside].mean()),
            "accuracy": float(correct[inside].mean()),
        }
        for inside in bin_of == np.unique(bin_of)[:, None]
    ]
    gap = sum(b["count"] * abs(b["accuracy"] - b["confidence"]) for b in bins)
    return {"calibration_error": gap / len(correct), "calibration_bins": bins}


def _hierarchy(
    truth: np.ndarray, mistakes: np.ndarray, superclasses: ArrayLike | None
) -> dict[str, float | None]:
    if superclasses is None or not len(mistakes):
        return {"mistakes_in_superclass": None, "mistakes_in_superclass_by_chance": None}
    _, group, sizes = np.unique(superclasses, return_inverse=True, return_counts=True)
    siblings = sizes[group[truth]] - 1
    return {
        "mistakes_in_superclass": float(np.mean(group[truth] == group[mistakes])),
        "mistakes_in_superclass_by_chance": float(siblings.mean() / (len(group) - 1)),
    }
