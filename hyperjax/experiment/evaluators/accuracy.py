"""Accuracy, overall and by class, and calibration."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hyperjax.evaluation import evaluate_accuracy
from hyperjax.experiment.evaluators.context import Context
from hyperjax.experiment.evaluators.evaluator import Evaluator, Result
from hyperjax.report.canvas import Figure, legend, literal, plot
from hyperjax.report.sheets import Cell, Sheet, Values, count
from hyperjax.report.tables import Table, percent

NAMED_BARS = 20


class Accuracy(Evaluator):
    def applies(self, context: Context) -> bool:
        return context.has_logits

    def depends_on(self, context: Context) -> dict[str, Any]:
        return {"superclasses": _superclasses(context)}

    def measure(self, context: Context) -> Result:
        test, names, superclasses = context.test, context.run.class_names, _superclasses(context)
        values = evaluate_accuracy(context.outputs.logits, test.labels, names, superclasses)
        values["overlap"] = context.scored.overlap
        return Result(values, {"classes": class_accuracy(values)})

    def sheet(self, values: Values) -> Sheet:
        row = {
            "Top-1": Cell(values["top1"]),
            "Top-5": Cell(values["top5"]),
            "Calibration error": Cell(values["calibration_error"]),
            "Mistakes in the superclass": Cell(values["mistakes_in_superclass"]),
            "The same by chance": Cell(values["mistakes_in_superclass_by_chance"]),
            "Images": count(values["count"]),
        }
        return Sheet("Test accuracy (%)", (), {(): row})

    def appendix(self, values: Values) -> Iterator[Table]:
        rows = [[c["name"], percent(c["accuracy"]), f"{c['count']:,}"] for c in values["per_class"]]
        yield Table("Accuracy by class (%)", ["Class", "Top-1", "Images"], rows)


def _superclasses(context: Context) -> list[int] | None:
    taxonomy = context.scored.taxonomy
    return None if taxonomy is None else taxonomy.ancestors[:, 1].tolist()


@plot(7.5, 3)
def class_accuracy(figure: Figure, values: Values) -> str:
    by_class, calibration = figure.subplots(1, 2, width_ratios=[2, 1])
    classes = [row for row in values["per_class"] if row["count"]]
    title = "Error by class"
    if len(classes) > NAMED_BARS:
        title = f"The {NAMED_BARS} hardest of {len(classes)} classes"
        classes = sorted(classes, key=lambda row: row["accuracy"])[:NAMED_BARS]
    names = [literal(row["name"]) for row in classes]
    by_class.bar(range(len(classes)), [100 * (1 - row["accuracy"]) for row in classes])
    overall = by_class.axhline(100 * (1 - values["top1"]), color="0.2", linestyle="--", linewidth=1)
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    by_class.set_xticks(range(len(names)), names, **(slant if max(map(len, names)) > 3 else {}))
    by_class.set(title=title, ylabel="Test error (%)", ylim=(0, None))
    by_class.grid(axis="x", visible=False)

    count, confidence, accuracy = np.array(
        [[b["count"], b["confidence"], b["accuracy"]] for b in values["calibration_bins"]]
    ).T
    (diagonal,) = calibration.plot([0, 100], [0, 100], color="0.2", linestyle=":", linewidth=1)
    size = 6 + 90 * np.sqrt(count / count.max())
    dots = calibration.scatter(100 * confidence, 100 * accuracy, size, clip_on=False, zorder=3)
    calibration.set(title="Calibration", xlabel="Confidence (%)", ylabel="Accuracy (%)")
    calibration.set(xlim=(0, 100), ylim=(0, 100))
    marks = {"overall error": overall, "perfect calibration": diagonal}
    legend(
        figure, marks | {"a bin of images, larger if it holds more": dots}, "lower center", ncols=3
    )
    return (
        "Left: the error of each class, with the overall error dashed. Right: accuracy against "
        "confidence; larger dots hold more images, and a calibrated model lies on the diagonal."
    )
