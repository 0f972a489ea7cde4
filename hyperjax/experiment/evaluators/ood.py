"""Out-of-distribution detection."""

import functools
import statistics

import numpy as np

from hyperjax.evaluation import ood
from hyperjax.experiment.evaluators.context import Context
from hyperjax.experiment.evaluators.evaluator import Result
from hyperjax.experiment.evaluators.outliers import Outliers, WithOutliers
from hyperjax.experiment.run import known_images
from hyperjax.report.sheets import Cell, Sheet, Values, count

MOST_NOISE = 4000
METRIC_NAMES = {
    "fpr95": "FPR95 ↓",
    "auroc": "AUROC ↑",
    "aupr": "AUPR ↑",
    "fpr95_outliers_positive": "FPR95, outliers positive ↓",
}


class Detection(WithOutliers):
    name = "ood"

    def applies(self, context: Context) -> bool:
        has_outliers = not context.run.preprocessing.takes_features or bool(self.ood)
        return context.has_logits and has_outliers

    def measure(self, context: Context) -> Result:
        run, known = context.run, context.outputs
        directions = known_images.training_directions(run)
        inliers = known_images.scores(run, known.logits, known.features, directions)

        def score(name: str, outliers: Outliers, rows: np.ndarray) -> ood.Scores:
            outputs = run.on_inputs(outliers.take(rows), name)
            return known_images.scores(run, outputs.logits, outputs.features, directions)

        results = {
            name: ood.evaluate_ood(
                inliers, functools.partial(score, name, each), len(each.images), seed=context.seed
            )
            for name, each in (self.outliers(context) or _noise(context)).items()
        }
        return Result({"outliers": results})

    def sheet(self, values: Values) -> Sheet:
        sets = values["outliers"]
        rows: dict = {
            (source, score.replace("_", " ")): {
                **{name: Cell(**metrics[key]) for key, name in METRIC_NAMES.items()},
                "Inliers": count(result["inliers"]),
                "Outliers": count(result["outliers"]),
                "Draws": count(result["draws"]),
            }
            for source, result in sets.items()
            for score, metrics in result["scores"].items()
        }
        if len(sets) > 1:
            for score in dict.fromkeys(score for _, score in rows):
                rows[f"Mean of {len(sets)}", score] = {
                    name: Cell(statistics.fmean(rows[source, score][name].mean for source in sets))
                    for name in METRIC_NAMES.values()
                }
        note = (
            "In-distribution is the positive class, as in the paper, except where a column says "
            "otherwise. AUPR depends on the ratio of the two counts."
        )
        return Sheet("Out-of-distribution detection (%)", ("Source", "Score"), rows, note)


def _noise(context: Context) -> dict[str, Outliers]:
    shape = min(len(context.test.labels), MOST_NOISE), *context.run.preprocessing.shape
    return {
        name: Outliers(images) for name, images in ood.noise_images(shape, context.seed).items()
    }
