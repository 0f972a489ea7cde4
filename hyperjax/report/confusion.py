"""The confusion matrix."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from hyperjax.report.canvas import Figure, legend, literal, plot

NAMED_ROWS = 30
_COUNTED_ROWS = 12  # with up to this many classes, each cell shows its number of images
_MOST_CELLS = 1000  # along a side of the matrix; more classes are pooled


@plot(7, 6)
def confusion(
    figure: Figure,
    labels: Int[np.ndarray, " n"],
    predictions: Int[np.ndarray, " n"],
    ancestors: Int[np.ndarray, "classes levels"],
    levels: Mapping[str, Sequence[str]],
) -> str:
    """`levels` has the names of each level's nodes. Without a taxonomy there is only one level."""
    from matplotlib.colors import PowerNorm
    from matplotlib.patches import Rectangle

    axes, classes, order = figure.subplots(), len(ancestors), np.lexsort(ancestors.T)
    place, edges = np.argsort(order), np.linspace(0, classes, min(classes, _MOST_CELLS) + 1)
    counts, *_ = np.histogram2d(place[labels], place[predictions], [edges, edges])
    percentages = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
    # The colours follow the square root, since the diagonal would otherwise hide the mistakes.
    scale = PowerNorm(0.5, 0, 100)
    image = axes.imshow(percentages, "Blues", scale, extent=(0, classes, classes, 0))
    figure.colorbar(image, shrink=0.6, label="Fraction of the true class's images (%)")
    for row, column in np.argwhere(counts) if classes <= _COUNTED_ROWS else ():
        ink, text = (
            "white" if percentages[row, column] > 40 else "0.1",
            f"{counts[row, column]:,.0f}",
        )
        axes.text(column + 0.5, row + 0.5, text, color=ink, ha="center", va="center")

    named = next((name for name, nodes in levels.items() if 1 < len(nodes) <= NAMED_ROWS), None)
    handles = {}
    for level, (name, column) in enumerate(zip(levels, ancestors[order].T, strict=True)):
        firsts = np.flatnonzero(np.diff(column, prepend=-1))
        sizes = np.diff(firsts, append=classes)
        if name == named:
            names = [literal(levels[name][node]) for node in column[firsts]]
            axes.set_xticks(firsts + sizes / 2, names, rotation=90, fontsize=7)
            axes.set_yticks(firsts + sizes / 2, names, fontsize=7)
        if level and len(firsts) > 1:
            style: Any = {"ls": ["-.", "-", "--", ":"][level % 4], "lw": 0.8, "fill": False}
            style["color"] = ["#e76300", "0.15"][level % 2]
            for first, size in zip(firsts.tolist(), sizes.tolist(), strict=True):
                box = Rectangle((first, first), size, size, **style)
                handles[f"one {name}"] = axes.add_patch(box)
    axes.set(xlabel="Predicted class", ylabel="True class")
    axes.grid(visible=False)
    if not handles:
        return "The confusion matrix. Images off the diagonal are mistakes."
    legend(figure, handles, "upper center", ncols=min(len(handles), 4))
    return "The confusion matrix in the tree's order. Mistakes inside a box stay in their branch."
