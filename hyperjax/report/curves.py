"""Lines with error bars, scores against a setting, and the course of training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hyperjax.evaluation.spread import mean_and_spread
from hyperjax.plot import colours, markers
from hyperjax.report.canvas import (
    Axes,
    Figure,
    legend,
    literal,
    plot,
)
from hyperjax.report.sheets import Values

# For each x, the score of each run, from 0 to 1.
Samples = Mapping[Any, Sequence[float]]


@plot(5.5, 3.4)
def score_against(figure: Figure, key: str, measure: str, series: Mapping[str, Samples]) -> str:
    """One line for each series. Runs in which the key is None make a horizontal dashed line."""
    axes = figure.subplots()
    lines = draw_lines(axes, series)
    xs = sorted({x for samples in series.values() for x in samples if x is not None})
    if xs[0] > 0 and xs[-1] >= 8 * xs[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(xs, [f"{x:g}" for x in xs])
    axes.set(xlabel=literal(key), ylabel=literal(f"{measure} (%)"))
    if len(lines) > 1:
        legend_below(figure, lines)
    has_level = any(None in samples for samples in series.values())
    return f"{measure} against {key}. Bars are the standard deviation over runs." + (
        " A dashed line is the same setting with None." if has_level else ""
    )


@plot(9, 2.3)
def training_curves(figure: Figure, rows: Sequence[Values], with_embeddings: bool = True) -> str:
    """`rows` are the training rows of a run's metrics. Embeddings that cannot move are left out."""
    titles = {"loss": "Training loss", "gradient_norm": "Gradient norm"}
    if with_embeddings:
        titles["radius"] = "Mean distance to the origin"
    if with_embeddings and any(row.get("clipped") for row in rows):
        titles["clipped"] = "Fraction of features clipped"
    figure.set_figwidth(2.25 * len(titles))
    for axes, (key, title) in zip(figure.subplots(1, len(titles)), titles.items(), strict=True):
        values = np.array([row.get(key) for row in rows], float)
        axes.plot([row["step"] for row in rows], values, marker="o" if len(rows) < 20 else None)
        axes.set(title=title, xlabel="Step", xlim=(0, None))
        axes.locator_params(axis="x", nbins=4, integer=True)
        if key in ("loss", "gradient_norm") and np.nanmax(values) > 100 * np.nanmin(values) > 0:
            axes.set_yscale("log")
        else:
            axes.set_ylim(0, 1.05 * (1 if key == "clipped" else np.nanmax(values) or 1))
    return "The course of training."


def draw_lines(axes: Axes, series: Mapping[str, Samples]) -> dict[str, Any]:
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
            (handles[name],) = axes.plot(xs, means, color=colour, marker=markers(i + 1)[i])
    return handles


def legend_below(figure: Figure, lines: Mapping[str, Any]) -> None:
    width, height = figure.get_size_inches()
    columns = int(np.clip(width // (0.6 + 0.07 * max(map(len, lines))), 1, len(lines)))
    figure.set_figheight(height + 0.19 * np.ceil(len(lines) / columns))
    legend(figure, lines, "lower center", ncols=columns)
