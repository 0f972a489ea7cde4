"""Out-of-distribution detection, by the protocol of Liu et al. (2020) that the paper follows."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int, UInt8

from hyperjax.errors import UserError
from hyperjax.evaluation.spread import mean_and_spread

DRAWS = 10
INLIERS_PER_OUTLIER = 5
SMALL_SET = 200  # the fewest outliers in a draw, so that a set no larger than this is used whole
_BLOCK = 4096

Scores = Mapping[str, Float[np.ndarray, " n"]]


def ood_scores(
    logits: Float[np.ndarray, "n classes"] | None,
    features: Float[np.ndarray, "n d"] | None = None,
    training_features: Float[np.ndarray, "m d"] | None = None,
) -> Scores:
    """Every score that the given arguments allow. Higher means more like the training data.

    - `softmax` is the log-odds of the top class. It orders images as their top probability does,
      but does not round to a tie when that is near 1.
    - `energy` is the log-sum-exp of the logits.
    - `feature_norm` needs `features` from before clipping: after it, most norms tie.
    - `nearest` is the cosine to the nearest of the `training_features`.
    - `combined` is the top probability times that cosine to the fourth power.
    """
    scores = {}
    if logits is not None:
        ordered = np.sort(np.asarray(logits, np.float64))
        top, rest = ordered[:, -1], np.logaddexp.reduce(ordered[:, :-1], axis=-1)
        scores = {"softmax": top - rest, "energy": np.logaddexp(top, rest)}
    if features is not None:
        scores["feature_norm"] = np.linalg.norm(np.asarray(features, np.float64), axis=-1)
    if features is not None and training_features is not None:
        known, blocks = directions(training_features).T, range(0, len(features), _BLOCK)
        cosines = [(directions(features[i : i + _BLOCK]) @ known).max(-1) for i in blocks]
        scores["nearest"] = np.concatenate(cosines).astype(np.float64)
        if logits is not None:
            scores["combined"] = combined(scores["nearest"], np.exp(top - scores["energy"]))
    return scores


def combined(nearest: Any, top_probability: Any) -> Any:
    """The score of that name, for arrays of NumPy or of JAX."""
    return nearest.clip(0) ** 4 * top_probability


def directions(features: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    """Each row scaled to unit length."""
    features = np.asarray(features, np.float64)  # In float32, the squares could overflow.
    norms = np.linalg.norm(features, axis=-1, keepdims=True)
    return (features / np.maximum(norms, 1e-30)).astype(np.float32)


def threshold(held_out: Float[np.ndarray, " n"], probability: float) -> float | None:
    """The score that a new inlier reaches with at least this `probability`.

    A new inlier's score is equally likely to take each of the n + 1 ranks among the n `held_out`
    scores. If n is too small for any threshold to give that probability, the result is None.

    >>> threshold(np.arange(1.0, 40.0), 0.95), threshold(np.arange(18.0), 0.95)
    (2.0, None)
    """
    below = math.floor(round((1 - probability) * (len(held_out) + 1), 9))
    return float(np.sort(held_out)[below - 1]) if below else None


def fewest_for(probability: float) -> int:
    """How many held-out images `threshold` needs."""
    return math.ceil(round(1 / (1 - probability), 9)) - 1


def detection_metrics(
    inliers: Float[np.ndarray, " n"], outliers: Float[np.ndarray, " m"]
) -> dict[str, float]:
    """FPR95, AUROC and AUPR of two sets of scores, with in-distribution as the positive class.

    `fpr95` is the fraction of outliers accepted when 95% of inliers are. `fpr95_outliers_positive`
    is OpenOOD's FPR95: the fraction of inliers rejected when 95% of outliers are.

    >>> metrics = detection_metrics(np.arange(1, 21), np.array([-1, 0, 0.5, 10.5]))
    >>> metrics["fpr95"], metrics["fpr95_outliers_positive"]
    (0.25, 0.5)
    """
    from sklearn import metrics

    scores = np.concatenate([inliers, outliers]).astype(np.float64)
    if not (len(inliers) and len(outliers) and np.isfinite(scores).all()):
        raise UserError("Detection needs at least one inlier and one outlier, and finite scores.")
    is_inlier = np.arange(len(scores)) < len(inliers)

    def fpr95(positive: np.ndarray, scores: np.ndarray) -> float:
        fpr, tpr, _ = metrics.roc_curve(positive, scores, drop_intermediate=False)
        return float(fpr[np.searchsorted(tpr, 0.95)])

    return {
        "fpr95": fpr95(is_inlier, scores),
        "auroc": float(metrics.roc_auc_score(is_inlier, scores)),
        "aupr": float(metrics.average_precision_score(is_inlier, scores)),
        "fpr95_outliers_positive": fpr95(~is_inlier, -scores),
    }


def draw_outliers(inliers: int, available: int, seed: int = 0) -> Int[np.ndarray, "draws m"]:
    """Ten draws of a fifth as many outliers as inliers, or all of them once if no more exist."""
    count = max(SMALL_SET, inliers // INLIERS_PER_OUTLIER)
    if available <= count:
        return np.arange(available)[None]
    rng = np.random.default_rng(seed)
    return np.stack([rng.choice(available, count, replace=False) for _ in range(DRAWS)])


def evaluate_ood(
    inliers: Scores,
    score_outliers: Callable[[Int[np.ndarray, " m"]], Scores],
    available: int,
    *,
    seed: int = 0,
) -> dict[str, Any]:
    """Every metric of every score, as mean and standard deviation over the draws.

    `score_outliers` takes indices below `available`. It is called once, with only the images
    that were drawn, so a large set of outliers costs no more than a small one.
    """
    count = len(next(iter(inliers.values())))
    draws = draw_outliers(count, available, seed)
    drawn = np.unique(draws)
    outliers = score_outliers(drawn)
    scores = {}
    for name, inlier_scores in inliers.items():
        rows = outliers[name][np.searchsorted(drawn, draws)]
        results = [detection_metrics(inlier_scores, row) for row in rows]
        scores[name] = {key: mean_and_spread([r[key] for r in results]) for key in results[0]}
    return {"inliers": count, "outliers": draws.shape[1], "draws": len(draws), "scores": scores}


def noise_images(shape: tuple[int, ...], seed: int = 0) -> dict[str, UInt8[np.ndarray, "n h w c"]]:
    """Outliers that need no download (Hendrycks and Gimpel, 2017). Real ones are harder."""
    rng = np.random.default_rng(seed)
    gaussian = 127.5 + 127.5 * rng.standard_normal(shape, np.float32)
    return {
        "uniform noise": rng.integers(0, 256, shape, np.uint8),
        "Gaussian noise": gaussian.clip(0, 255).astype(np.uint8),
    }
