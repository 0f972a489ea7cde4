"""Accuracy, overall and by class, and calibration."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hyperjax.data import Taxonomy
from hyperjax.evaluation import evaluate_accuracy
from hyperjax.evaluation.accuracy import wilson_interval
from hyperjax.evaluation.calibration import Calibration
from hyperjax.experiment.evaluators.context import Context
from hyperjax.experiment.evaluators.evaluator import Evaluator, Result
from hyperjax.experiment.run import known_images
from hyperjax.hashing import digest
from hyperjax.report.canvas import Axes, Figure, legend, literal, plot
from hyperjax.report.confusion import confusion
from hyperjax.report.sheets import Cell, Sheet, Values, count
from hyperjax.report.tables import Table, percent

NAMED_BARS = 20
_CALIBRATION = "Accuracy against confidence, where a calibrated model lies on the diagonal."


class Accuracy(Evaluator):
    def applies(self, context: Context) -> bool:
        return context.has_logits

    def depends_on(self, context: Context) -> dict[str, Any]:
        taxonomy = context.scored.taxonomy
        return {"taxonomy": digest(taxonomy), "calibration": vars(_calibration(context))}

    def measure(self, context: Context) -> Result:
        test, names, logits = context.test, context.run.class_names, context.outputs.logits
        tree = context.scored.taxonomy or Taxonomy(("class",), tuple(zip(names)))
        superclasses = tree.ancestors[:, 1] if len(tree.levels) > 1 else None
        values = evaluate_accuracy(logits, test.labels, names, superclasses, _calibration(context))
        values["overlap"] = context.scored.overlap
        if test.subjects:
            values["interval"] = wilson_interval(values["top1"], test.subjects.distinct)
        levels = {name: tree.nodes(level) for level, name in enumerate(tree.levels)}
        matrix = confusion(test.labels, logits.argmax(-1), tree.ancestors, levels)
        return Result(values, {"confusion": matrix, "classes": class_accuracy(values)})

    def sheet(self, values: Values) -> Sheet:
        is_uneven = len({each["count"] for each in values["per_class"]} - {0}) > 1
        row = {
            "Top-1": Cell(values["top1"]),
            "95% interval: from": Cell(values["interval"][0]),
            "to": Cell(values["interval"][1]),
            "Balanced": Cell(values["balanced"] if is_uneven else None),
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


def _calibration(context: Context) -> Calibration:
    return known_images.calibration(context.run, known_images.read(context.run))


@plot(7.5, 3)
def class_accuracy(figure: Figure, values: Values) -> str:
    """Without a mistake there are no errors to draw."""
    if values["top1"] == 1:
        figure.set_figwidth(4.5)
        legend(figure, _draw_calibration(figure.subplots(), values), "lower center", ncols=2)
        return _CALIBRATION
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
    handles = {"overall error": overall} | _draw_calibration(calibration, values)
    legend(figure, handles, "lower center", ncols=3)
    return f"Left: the error of each class, with the overall error dashed. Right: {_CALIBRATION}"


def _draw_calibration(calibration: Axes, values: Values) -> dict[str, Any]:
    count, confidence, accuracy = np.array(
        [[b["count"], b["confidence"], b["accuracy"]] for b in values["calibration_bins"]]
    ).T
    (diagonal,) = calibration.plot([0, 100], [0, 100], color="0.2", linestyle=":", linewidth=1)
    size = 6 + 90 * np.sqrt(count / count.max())
    dots = calibration.scatter(100 * confidence, 100 * accuracy, size, clip_on=False, zorder=3)
    calibration.set(title="Calibration", xlabel="Confidence (%)", ylabel="Accuracy (%)")
    calibration.set(xlim=(0, 100), ylim=(0, 100))
    return {"perfect calibration": diagonal, "a bin of images, larger if it holds more": dots}
