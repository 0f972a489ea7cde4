"""Each task's results as a table: of one run, or of groups of runs side by side."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from hyperjax.evaluation.tables import MISSING, Table, mean_and_spread, number, percent

Values = Mapping[str, Any]

ATTACK_NAMES = {
    "worst_case": "Worst case",
    "fgsm": "FGSM",
    "pgd": "PGD",
    "after_margin": "Worst of gradient attacks",
}
SCORE_NAMES = {"softmax": "softmax", "energy": "energy", "feature_norm": "feature norm"}
METRIC_NAMES = {
    "fpr95": "FPR95 ↓",
    "auroc": "AUROC ↑",
    "aupr": "AUPR ↑",
    "fpr95_outliers_positive": "FPR95, outliers positive ↓",
}


class Cell(NamedTuple):
    mean: float | None
    std: float | None = None
    show: Callable[[Any, Any], str] = percent


class Sheet(NamedTuple):
    """A table whose figures are still numbers, so that runs can be averaged."""

    title: str
    labels: tuple[str, ...]
    rows: dict[tuple[str, ...], dict[str, Cell]]
    note: str


def summarise(task: str, values: Values) -> Table:
    """The table of one run."""
    return _to_table(_SHEETS[task](values), spread_over="draws")


def summarise_classes(values: Values) -> Table:
    """The accuracy task's figure for every class."""
    rows = [[c["name"], percent(c["accuracy"]), f"{c['count']:,}"] for c in values["per_class"]]
    return Table("Accuracy by class (%)", ["Class", "Top-1", "Images"], rows)


def summarise_groups(task: str, groups: Mapping[str, Sequence[Values]]) -> Table:
    """The same table with a row for each group: the mean and spread over its runs."""
    samples: dict = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    notes: dict[str, None] = {}
    for group, runs in groups.items():
        for sheet in map(_SHEETS[task], runs):
            notes[sheet.note] = None
            for row, cells in sheet.rows.items():
                for column, cell in cells.items():
                    if cell.mean is not None:
                        samples[row][group][column].append(cell)
    rows = {
        (*row, group): {column: _average(cells) for column, cells in columns.items()}
        for row, by_group in samples.items()
        for group, columns in by_group.items()
    }
    merged = Sheet(sheet.title, (*sheet.labels, "Runs"), rows, " ".join(notes))
    return _to_table(merged, spread_over="runs")


def epsilon_label(epsilon: float) -> str:
    """ε as papers write it: a share of a pixel's range, or grey levels when it is small.

    >>> epsilon_label(0.2), epsilon_label(0.8 / 255)
    ('0.2', '0.8/255')
    """
    return min(f"{epsilon:.6g}", f"{epsilon * 255:.6g}/255", key=len)


def _average(cells: Sequence[Cell]) -> Cell:
    return Cell(
        **mean_and_spread([c.mean for c in cells if c.mean is not None]), show=cells[0].show
    )


def _to_table(sheet: Sheet, spread_over: str) -> Table:
    known = (c for row in sheet.rows.values() for c, cell in row.items() if cell.mean is not None)
    columns = list(dict.fromkeys(known))
    rows = [
        [*row, *(cells[c].show(*cells[c][:2]) if c in cells else MISSING for c in columns)]
        for row, cells in sheet.rows.items()
    ]
    note = sheet.note
    if any(cell.std is not None for row in sheet.rows.values() for cell in row.values()):
        note = f"{note} ± is the standard deviation over {spread_over}.".lstrip()
    return Table(sheet.title, [*sheet.labels, *columns], rows, note, len(sheet.labels))


def _count(value: int) -> Cell:
    return Cell(value, None, lambda mean, std: number(mean, std or None, ",.0f"))


def _plain(mean: float | None, std: float | None = None) -> Cell:
    return Cell(mean, std, number)


def _accuracy(values: Values) -> Sheet:
    row = {
        "Top-1": Cell(values["top1"]),
        "Top-5": Cell(values["top5"]),
        "Calibration error": Cell(values["calibration_error"]),
        "Mistakes in the superclass": Cell(values["mistakes_in_superclass"]),
        "The same by chance": Cell(values["mistakes_in_superclass_by_chance"]),
        "Images": _count(values["count"]),
    }
    return Sheet("Test accuracy (%)", (), {(): row}, "")


def _attacks(values: Values) -> Sheet:
    columns = ["Clean", *(f"ε = {epsilon_label(epsilon)}" for epsilon in values["epsilons"])]
    rows: dict = {
        (name,): dict(zip(columns, map(Cell, [values["clean"], *values[key]]), strict=True))
        for key, name in ATTACK_NAMES.items()
    }
    note = (
        "On {count:,} test images. FGSM and PGD ({steps} steps of ε/4) are the paper's protocol. "
        "The worst of the gradient attacks adds margin-loss PGD ({restarts} × {margin_steps} "
        "steps), and the worst case adds the gradient-free Square attack ({queries:,} queries)."
    )
    return Sheet("Accuracy under attack (%)", ("Attack",), rows, note.format(**values))


def _ood(values: Values) -> Sheet:
    sets = values["outliers"]
    rows: dict = {
        (source, SCORE_NAMES[score]): {
            **{name: Cell(**metrics[key]) for key, name in METRIC_NAMES.items()},
            "Inliers": _count(result["inliers"]),
            "Outliers": _count(result["outliers"]),
            "Draws": _count(result["draws"]),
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


def _geometry(values: Values) -> Sheet:
    row = {
        "Images": _count(values["count"]),
        "Dimension": _count(values["dimension"]),
        "c": _plain(values.get("curvature")),
        "Distance to origin": _plain(values.get("mean_distance")),
        "Clipped (%)": Cell(values.get("clipped")),
        "Relative δ": _plain(**values["relative_delta"]),
        "c from relative δ": _plain(values["curvature_from_relative_delta"]),
        "c from δ": _plain(values["curvature_from_delta"]),
    }
    note = (
        "δ is of the features before clipping, in Euclidean distance. The curvatures that it "
        "suggests are (0.144 / relative δ)² and (0.88 / δ)²."
    )
    return Sheet("Geometry", (), {(): row}, note)


def _fewshot(values: Values) -> Sheet:
    row = {
        "Accuracy": Cell(values["accuracy"]),
        "95% interval (±)": Cell(values["interval"]),
        "Queries": _count(values["queries"]),
        "Episodes": _count(values["episodes"]),
    }
    episode = "{way}-way {shot}-shot".format(**values)
    return Sheet("Few-shot accuracy (%)", ("Episode",), {(episode,): row}, "")


_SHEETS = {
    "accuracy": _accuracy,
    "attacks": _attacks,
    "ood": _ood,
    "geometry": _geometry,
    "fewshot": _fewshot,
}
