"""Accuracy by class, under attack and across runs, and the course of training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hyperjax.evaluation.plots.canvas import (
    MARKERS,
    Axes,
    Figure,
    colours,
    legend,
    literal,
    picture,
)
from hyperjax.evaluation.summaries import ATTACK_NAMES, Values, epsilon_label
from hyperjax.evaluation.tables import mean_and_spread

NAMED_BARS = 20
DRAWN_ATTACKS = ("fgsm", "pgd", "worst_case")

# For each x, the share from 0 to 1 in each run.
Samples = Mapping[Any, Sequence[float]]


@picture(7.5, 3)
def class_accuracy(figure: Figure, values: Values) -> str:
    by_class, calibration = figure.subplots(1, 2, width_ratios=[2, 1])
    classes = [row for row in values["per_class"] if row["count"]]
    title = "Error by class"
    if len(classes) > NAMED_BARS:
        title = f"The {NAMED_BARS} hardest of {len(classes)} classes"
        classes = sorted(classes, key=lambda row: row["accuracy"])[:NAMED_BARS]
    names = [literal(row["name"]) for row in classes]
    by_class.bar(range(len(classes)), [100 * (1 - row["accuracy"]) for row in classes])
    by_class.axhline(100 * (1 - values["top1"]), color="0.2", linestyle="--", linewidth=1)
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    by_class.set_xticks(range(len(names)), names, **(slant if max(map(len, names)) > 3 else {}))
    by_class.set(title=title, ylabel="Test error (%)", ylim=(0, None))
    by_class.grid(axis="x", visible=False)

    count, confidence, accuracy = np.array(
        [[b["count"], b["confidence"], b["accuracy"]] for b in values["calibration_bins"]]
    ).T
    calibration.plot([0, 100], [0, 100], color="0.2", linestyle="--", linewidth=1)
    size = 6 + 90 * np.sqrt(count / count.max())
    calibration.scatter(100 * confidence, 100 * accuracy, size, clip_on=False, zorder=3)
    calibration.set(title="Calibration", xlabel="Confidence (%)", ylabel="Accuracy (%)")
    calibration.set(xlim=(0, 100), ylim=(0, 100))
    return (
        "Left: the error of each class, with the overall error dashed. Right: accuracy against "
        "confidence; larger dots hold more images, and a calibrated model lies on the diagonal."
    )


@picture(6, 3.2)
def attack_curves(figure: Figure, values: Values) -> str:
    axes = figure.subplots()
    lines = _lines(axes, {ATTACK_NAMES[key]: _under_attack([values], key) for key in DRAWN_ATTACKS})
    _label_epsilons(axes, [values])
    axes.set_ylabel("Accuracy (%)")
    legend(figure, lines, "right center")
    return f"Accuracy on {values['count']:,} test images against the size of the attack."


@picture(8, 3.2)
def attack_comparison(figure: Figure, groups: Mapping[str, Sequence[Values]]) -> str:
    panels = figure.subplots(1, 3, sharey=True)
    for axes, key in zip(panels, DRAWN_ATTACKS, strict=True):
        lines = _lines(axes, {name: _under_attack(runs, key) for name, runs in groups.items()})
        _label_epsilons(axes, [run for runs in groups.values() for run in runs])
        axes.set_title(ATTACK_NAMES[key])
    panels[0].set_ylabel("Accuracy (%)")
    _legend_below(figure, lines)
    return "Accuracy against the size of the attack. Bars are the standard deviation over runs."


@picture(5.5, 3.4)
def accuracy_against(figure: Figure, key: str, measure: str, series: Mapping[str, Samples]) -> str:
    """One line for each series. Runs in which the key is None make a level, dashed line."""
    axes = figure.subplots()
    lines = _lines(axes, series)
    xs = sorted({x for samples in series.values() for x in samples if x is not None})
    if xs[0] > 0 and xs[-1] >= 8 * xs[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(xs, [f"{x:g}" for x in xs])
    axes.set(xlabel=key, ylabel=f"{measure} (%)")
    if len(lines) > 1:
        _legend_below(figure, lines)
    has_level = any(None in samples for samples in series.values())
    return f"{measure} against {key}. Bars are the standard deviation over runs." + (
        " A dashed line is the same setting with None." if has_level else ""
    )


@picture(9, 2.3)
def training_curves(figure: Figure, rows: Sequence[Values]) -> str:
    """`rows` are the training rows of a run's metrics."""
    titles = {
        "loss": "Training loss",
        "gradient_norm": "Backbone's gradient norm",
        "radius": "Mean distance to the origin",
        "clipped": "Share of features clipped",
    }
    for axes, (key, title) in zip(figure.subplots(1, 4), titles.items(), strict=True):
        values = np.array([row.get(key) for row in rows], float)
        axes.plot([row["step"] for row in rows], values, marker="o" if len(rows) < 20 else None)
        axes.set(title=title, xlabel="Step", xlim=(0, None))
        axes.locator_params(axis="x", nbins=4, integer=True)
        if key in ("loss", "gradient_norm") and np.nanmax(values) > 100 * np.nanmin(values) > 0:
            axes.set_yscale("log")
        else:
            axes.set_ylim(0, 1.05 * (1 if key == "clipped" else np.nanmax(values) or 1))
    return (
        "The course of training. Without clipping, hyperbolic embeddings can reach the boundary "
        "of the ball, where the gradient vanishes."
    )


def _under_attack(runs: Sequence[Values], attack: str) -> Samples:
    samples: dict[float, list[float]] = {}
    for run in runs:
        for epsilon, share in zip([0, *run["epsilons"]], [run["clean"], *run[attack]], strict=True):
            samples.setdefault(epsilon, []).append(share)
    return samples


def _label_epsilons(axes: Axes, runs: Sequence[Values]) -> None:
    epsilons = sorted({0, *(epsilon for run in runs for epsilon in run["epsilons"])})
    in_levels = any("/" in epsilon_label(epsilon) for epsilon in epsilons)
    axes.set_xticks(epsilons, [f"{e * (255 if in_levels else 1):.3g}" for e in epsilons])
    axes.set(xlabel="ε × 255" if in_levels else "ε", ylim=(-3, 103))


def _lines(axes: Axes, series: Mapping[str, Samples]) -> dict[str, Any]:
    handles = {}
    for i, (colour, (name, samples)) in enumerate(
        zip(colours(len(series)), series.items(), strict=True)
    ):
        points = {x: mean_and_spread([100 * y for y in ys]) for x, ys in samples.items()}
        if level := points.pop(None, None):
            handles[name] = axes.axhline(level["mean"], color=colour, linestyle="--")
        if xs := sorted(points):
            means, spreads = (np.array([points[x][k] for x in xs], float) for k in ("mean", "std"))
            axes.errorbar(xs, means, spreads, fmt="none", color=colour, capsize=2, linewidth=1)
            (handles[name],) = axes.plot(xs, means, color=colour, marker=MARKERS[i % len(MARKERS)])
    return handles


def _legend_below(figure: Figure, lines: Mapping[str, Any]) -> None:
    width, height = figure.get_size_inches()
    columns = int(np.clip(width // (0.6 + 0.07 * max(map(len, lines))), 1, len(lines)))
    figure.set_figheight(height + 0.19 * np.ceil(len(lines) / columns))
    legend(figure, lines, "lower center", ncols=columns)
