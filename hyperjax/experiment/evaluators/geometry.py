"""Where a run puts its embeddings, how they got there, and how tree-like its features are."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hyperjax.evaluation import Space, evaluate_geometry
from hyperjax.experiment.evaluators.context import Context
from hyperjax.experiment.evaluators.evaluator import Result
from hyperjax.experiment.evaluators.outliers import WithOutliers
from hyperjax.experiment.run.run import Run
from hyperjax.report import disk
from hyperjax.report.canvas import Plot
from hyperjax.report.curves import training_curves
from hyperjax.report.sheets import Cell, Sheet, Values, count, plain
from hyperjax.training.logs import read_rows

DRAWN_IMAGES = 2000  # of the test set in the disk, and of each set of outliers in a histogram
DRAWN_OUTLIERS = 300  # of each set, in the disk


class Geometry(WithOutliers):
    def measure(self, context: Context) -> Result:
        run, test, outputs = context.run, context.test, context.outputs
        space = Space(run.curvature, run.network.clip_radius)
        features = run.standardized(outputs.features)
        values = evaluate_geometry(features, outputs.embeddings, space, seed=context.seed)
        others = {
            name: run.on_inputs(each.take(context.sample(len(each.images), DRAWN_IMAGES)), name)
            for name, each in self.outliers(context).items()
        }
        rows, sets = (
            context.sample(len(test.labels), DRAWN_IMAGES),
            {"test images": outputs, **others},
        )
        plots = {
            "disk": disk.disk(
                outputs.embeddings[rows],
                test.labels[rows],
                test.class_names,
                space,
                {name: other.embeddings[:DRAWN_OUTLIERS] for name, other in others.items()},
                run.classify if context.has_logits else None,
            ),
            "distances": disk.distance_histograms(
                {name: (run.standardized(x.features), x.embeddings) for name, x in sets.items()},
                space,
            ),
            **dict(_course_of_training(run, space)),
        }
        if space.c and values["clipped"]:
            plots["clip_radius"] = disk.allowed_radius(space)
        return Result(values, plots)

    def sheet(self, values: Values) -> Sheet:
        row = {
            "Images": count(values["count"]),
            "Dimension": count(values["dimension"]),
            "c": plain(values.get("curvature")),
            "Distance to origin": plain(values.get("mean_distance")),
            "Clipped (%)": Cell(values.get("clipped")),
            "Relative δ": plain(**values["relative_delta"]),
            "c from relative δ": plain(values["curvature_from_relative_delta"]),
            "c from δ": plain(values["curvature_from_delta"]),
        }
        note = (
            "δ is of the features before clipping, in Euclidean distance. The curvatures that it "
            "suggests are (0.144 / relative δ)² and (0.88 / δ)²."
        )
        if values.get("curvature") and values.get("clipped") is not None:
            note = f"{_meaning_of(values['clipped'])} {note}"
        return Sheet("Geometry", (), {(): row}, note)

    def compare(self, groups: Mapping[str, Sequence[Result]]) -> dict[str, Plot]:
        disks = {name: results[0].plots["disk"] for name, results in groups.items()}
        return {
            f"disk_{index}": plot._replace(caption=f"{name}. {plot.caption}")
            for index, (name, plot) in enumerate(disks.items(), 1)
        }


def _meaning_of(clipped: float) -> str:
    if clipped > 0.95:
        return (
            "Where nearly all features are clipped, the embeddings share one radius. The ball's "
            "depth is then unused, and an image's hyperbolic neighbours are its cosine neighbours."
        )
    return "Features that are not clipped keep their own radius, so their norm counts in distances."


def _course_of_training(run: Run, space: Space) -> Iterator[tuple[str, Plot]]:
    if rows := [row for row in read_rows(run.workdir / "metrics.jsonl", run.step) if "loss" in row]:
        yield "training", training_curves(rows, with_embeddings=not run.network.trains_head_alone)
    if paths := read_rows(run.workdir / "paths.jsonl", run.step, {"labels", "embeddings"}):
        names = [run.class_names[label] for label in paths[0]["labels"]]
        embeddings = np.array([row["embeddings"] for row in paths])
        if np.ptp(embeddings, axis=0).any():  # Under a head that trains alone, they never move.
            steps = [row["step"] for row in paths]
            yield "paths", disk.embedding_paths(embeddings, names, space, steps)
