"""How a run's mistakes and embeddings agree with the taxonomy of its classes."""

from typing import Any

import numpy as np

from hyperjax.data import Taxonomy
from hyperjax.evaluation import Space
from hyperjax.evaluation.hierarchy import evaluate_hierarchy
from hyperjax.experiment.evaluators.context import Context
from hyperjax.experiment.evaluators.evaluator import Evaluator, Result
from hyperjax.experiment.evaluators.geometry import DRAWN_IMAGES
from hyperjax.hashing import digest
from hyperjax.report.canvas import Figure, legend, literal, plot
from hyperjax.report.disk import disk
from hyperjax.report.sheets import Cell, Sheet, Values, plain

_COLOURS = 10
_NAMED_ROWS = 30
_MOST_CELLS = 1000  # along a side of the confusion matrix; more classes share a cell


class Hierarchy(Evaluator):
    def applies(self, context: Context) -> bool:
        return context.has_logits and context.scored.taxonomy is not None

    def depends_on(self, context: Context) -> dict[str, Any]:
        return {"seed": context.seed, "taxonomy": digest(context.scored.taxonomy)}

    def measure(self, context: Context) -> Result:
        run, labels, taxonomy = context.run, context.test.labels, context.scored.taxonomy
        assert taxonomy is not None
        (logits, _, embeddings), ancestors = context.outputs, taxonomy.ancestors
        values = evaluate_hierarchy(logits, embeddings, labels, ancestors, run.curvature)
        level, rows = (
            _level_to_show(taxonomy, _COLOURS),
            context.sample(len(labels), DRAWN_IMAGES),
        )
        branches = disk(
            embeddings[rows],
            ancestors[labels[rows], level],
            taxonomy.nodes(level),
            Space(run.curvature, run.network.clip_radius),
            {},
            kind=taxonomy.levels[level],
        )
        plots = {"confusion": confusion(labels, logits.argmax(-1), taxonomy), "branches": branches}
        return Result(values | {"levels": taxonomy.levels}, plots)

    def sheet(self, values: Values) -> Sheet:
        pairs = zip(values["levels"], values["accuracy"], strict=True)
        row = {f"Right {level} (%)": Cell(accuracy) for level, accuracy in pairs}
        row["Mistake severity ↓"] = plain(values["severity"])
        row["The same by chance"] = plain(values["severity_by_chance"])
        row["Correlation with the tree ↑"] = plain(values["correlation"])
        note = (
            "A mistake's severity is the height of the lowest common ancestor of the true and the "
            "predicted class: 1 for siblings. The correlation is between the distances of classes "
            "in the tree and those of their centroids."
        )
        return Sheet("Hierarchy", (), {(): row}, note)


def _level_to_show(taxonomy: Taxonomy, most: int) -> int:
    """The finest inner level with few enough nodes to name, or else the coarsest with several."""
    sizes = {level: len(taxonomy.nodes(level)) for level in range(1, len(taxonomy.levels))}
    several = [level for level, size in sizes.items() if size > 1] or [0]
    return next((level for level in several if sizes.get(level, 0) <= most), several[-1])


@plot(7, 6)
def confusion(
    figure: Figure, labels: np.ndarray, predictions: np.ndarray, taxonomy: Taxonomy
) -> str:
    from matplotlib.colors import PowerNorm
    from matplotlib.patches import Rectangle

    axes, ancestors, classes = figure.subplots(), taxonomy.ancestors, len(taxonomy.lineages)
    order = np.lexsort(ancestors.T)
    place, edges = np.argsort(order), np.linspace(0, classes, min(classes, _MOST_CELLS) + 1)
    counts, *_ = np.histogram2d(place[labels], place[predictions], [edges, edges])
    percentages = 100 * counts / np.maximum(counts.sum(1, keepdims=True), 1)
    # The colours follow the square root, since the diagonal would otherwise hide the mistakes.
    image = axes.imshow(
        percentages, "Blues", PowerNorm(0.5, 0, 100), extent=(0, classes, classes, 0)
    )
    figure.colorbar(image, shrink=0.6, label="Fraction of the true class's images (%)")

    named = 0 if classes <= _NAMED_ROWS else _level_to_show(taxonomy, _NAMED_ROWS)
    handles = {}
    for level, column in enumerate(ancestors[order].T):
        firsts = np.flatnonzero(np.diff(column, prepend=-1))
        sizes = np.diff(firsts, append=classes)
        if level == named and len(firsts) <= _NAMED_ROWS:
            names = [literal(taxonomy.nodes(level)[node]) for node in column[firsts]]
            axes.set_xticks(firsts + sizes / 2, names, rotation=90, fontsize=7)
            axes.set_yticks(firsts + sizes / 2, names, fontsize=7)
        style: Any = {
            "linestyle": ["-.", "-", "--", ":"][level % 4],
            "linewidth": 0.8,
            "fill": False,
        }
        for first, size in (
            zip(firsts.tolist(), sizes.tolist(), strict=True) if level and len(firsts) > 1 else ()
        ):
            box = Rectangle(
                (first, first), size, size, color=["#e76300", "0.15"][level % 2], **style
            )
            handles[f"one {taxonomy.levels[level]}"] = axes.add_patch(box)
    axes.set(xlabel="Predicted class", ylabel="True class")
    axes.grid(visible=False)
    if handles:
        legend(figure, handles, "upper center", ncols=min(len(handles), 4))
    return "The confusion matrix in the tree's order. Mistakes inside a box stay in their branch."
