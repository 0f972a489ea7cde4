"""How a run's mistakes and embeddings agree with the taxonomy of its classes."""

from typing import Any

from hyperjax.data import Taxonomy
from hyperjax.evaluation import Space
from hyperjax.evaluation.hierarchy import evaluate_hierarchy
from hyperjax.experiment.evaluators.context import Context
from hyperjax.experiment.evaluators.evaluator import Evaluator, Result
from hyperjax.experiment.evaluators.geometry import DRAWN_IMAGES
from hyperjax.hashing import digest
from hyperjax.report.disk import disk
from hyperjax.report.sheets import Cell, Sheet, Values, plain

_COLOURS = 10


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
        return Result(values | {"levels": taxonomy.levels}, {"branches": branches})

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
