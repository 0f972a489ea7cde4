"""Where the geometry pays: python benchmarks/hierarchy.py CONFIG OUTPUT [--config.KEY=VALUE ...]

For each dimension, with full labels and with 90% of them one level coarser, every method gets the
same number of trials on a fifth of the training images. Its best is then trained on all of them
with each seed, and tested once. A frozen backbone's features stand in for its images. The
heads are the papers', without standardisation, so the features' scale is among what is tuned.
"""

import argparse
import contextlib
import io
import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import timing
from frozen_features import folds, frozen_backbone

from hyperjax.cli.launch import use_huge_pages
from hyperjax.cli.settings import load_config, split_settings
from hyperjax.config import override
from hyperjax.configs import ONE_OPTIMIZER
from hyperjax.evaluation import evaluate_hierarchy
from hyperjax.evaluation.spread import mean_and_spread
from hyperjax.experiment import load, train_and_evaluate
from hyperjax.experiment.starting.start import prepare
from hyperjax.report.tables import number
from hyperjax.training.loop import Diverged

FREE = {"model.clip_radius": None}
BALL = FREE | {"model.head": "prototypes"}
FLAT = BALL | {"model.curvature": 0.0}
TREE = {"train.loss": "tree_loss:with_tree"}
LINEAR = FREE | {"model.head": "linear"}


RATE, SCALE, RADIUS = "train.learning_rate", "model.feature_scale", "model.clip_radius"
TEMPERATURE = "model.head_args.temperature"


def trials(keys: dict, grid: dict[str, tuple]) -> list[dict]:
    return [
        keys | dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())
    ]


# On frozen features, each has three rates, with two settings of what makes its logits sharp.
RATES = {RATE: (0.003, 0.01, 0.03)}
ON_FEATURES = {
    "linear": trials(LINEAR, {SCALE: (1, 4)} | RATES),
    "Poincaré MLR": trials({}, {RADIUS: (1.0, 2.3)} | RATES),
    **{
        f"{space} prototypes{loss}": trials(head | extra, {TEMPERATURE: (0.1, 0.3)} | RATES)
        for loss, extra in {"": {}, ", tree loss": TREE}.items()
        for space, head in {"Euclidean": FLAT, "ball": BALL}.items()
    },
}
# In the short recipe Muon fixes the projection's size, so the features' scale is what matters.
STEADY = {RATE: 1.4, TEMPERATURE: 0.5}
SGD = {
    RATE: 5.6,
    "train.weight_decay": 5e-4,
    "train.groups.backbone.learning_rate": 1.4,
    "train.groups.backbone.weight_decay": 0.0,
}
ON_IMAGES = {
    "linear": trials(LINEAR | SGD, {SCALE: (0.03, 0.1, 0.3)}),
    "Poincaré MLR": trials(
        SGD | {"train.groups.ball.learning_rate": 0.035}, {SCALE: (0.01, 0.03, 0.1)}
    ),
    "Euclidean prototypes": trials(FLAT | SGD | STEADY, {SCALE: (0.03, 0.1, 0.3)}),
    "ball prototypes": trials(BALL | SGD | STEADY, {SCALE: (0.01, 0.03, 0.1)}),
}


class Study:
    def __init__(self, choice: str, settings: dict[str, str], output: Path) -> None:
        if load_config(choice, settings)[1].model.freeze_backbone:
            self.methods = ON_FEATURES
            plan, frozen = frozen_backbone(choice, settings)
            self.x = [frozen.features(s.images) for s in (plan.dataset.train, plan.dataset.test)]
            self.x = [each / np.linalg.norm(self.x[0], axis=-1).mean() for each in self.x]
        else:
            self.methods = ON_IMAGES
            plan = prepare(load_config(choice, settings)[1])
            self.x = [plan.dataset.train.images, plan.dataset.test.images]
        self.config = override(plan.record.config, {"model.standardize": False} | ONE_OPTIMIZER)
        self.y, self.taxonomy = (
            [plan.dataset.train.labels, plan.dataset.test.labels],
            plan.dataset.taxonomy,
        )
        self.file = output
        self.done = (
            dict(map(json.loads, output.read_text().splitlines())) if output.exists() else {}
        )

    def score(self, keys: dict, is_coarse: bool, is_trial: bool) -> list[float]:
        """Accuracy and mistake severity. Finished runs are kept in the output, and not repeated."""
        if (name := json.dumps([keys, is_coarse, is_trial], sort_keys=True)) not in self.done:
            try:
                self.done[name] = self._run(keys, is_coarse, is_trial)
            except Diverged:
                self.done[name] = [0.0, len(self.taxonomy.levels)]
            with self.file.open("a") as file:
                print(json.dumps([name, self.done[name]]), file=file)
        return self.done[name]

    def _run(self, keys: dict, is_coarse: bool, is_trial: bool) -> list[float]:
        (x, x_test), (y, y_test), names = self.x, self.y, np.array(self.taxonomy.lineages)
        labels = names[y, np.where(folds(y, 10) > 0, int(is_coarse), 0)]
        if is_trial:  # Every image that keeps its label under coarse labels stays in training.
            held = folds(y, 10) >= 8
            x, labels, x_test, y_test = x[~held], labels[~held], x[held], y[held]
        arrays = {"train": (x, labels), "test": (x_test, names[y_test, 0])}
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            workdir, _ = train_and_evaluate(override(self.config, keys), folder, data=arrays)
            run = load(workdir, trust_code=True)
        logits, _, embeddings = run(x_test)
        assert run.class_names == tuple(names[:, 0])
        found = evaluate_hierarchy(
            logits, embeddings, y_test, self.taxonomy.ancestors, run.curvature
        )
        return [found["accuracy"][0], found["severity"]]

    def cell(self, method: str, dim: int, is_coarse: bool, options: argparse.Namespace) -> str:
        def held_out_accuracy(keys: dict) -> float:
            tuned = {"model.feature_dim": options.tune_at or dim}
            return self.score(keys | tuned, is_coarse and not options.tune_at, True)[0]

        best = max(self.methods[method], key=held_out_accuracy) | {"model.feature_dim": dim}
        seeds = [
            self.score(best | {"seed": seed}, is_coarse, False) for seed in range(options.seeds)
        ]
        accuracy, severity = (
            mean_and_spread(each) for each in (np.array(seeds) * [100, 1]).T.tolist()
        )
        return f"{number(**accuracy, form='.1f')} / {number(**severity, form='.2f')}"


def main() -> None:
    use_huge_pages()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("output", type=Path, help="a file that keeps each run's scores")
    parser.add_argument("--dims", type=int, nargs="+", default=[2, 4, 16, 64])
    parser.add_argument("--tune_at", type=int, help="tune only in this dimension, on full labels")
    parser.add_argument("--methods", nargs="+", help="by default all")
    parser.add_argument("--seeds", type=int, default=3)
    settings, arguments = split_settings(sys.argv[1:], "--config.")
    options = parser.parse_args(arguments)
    study = Study(options.config, settings, options.output)
    timing.print_setting("flax")
    for is_coarse in False, True:
        rows = (
            [
                method,
                *(study.cell(method, dim, is_coarse, options) for dim in options.dims),
            ]
            for method in options.methods or study.methods
        )
        timing.print_table(
            ["90% coarse" if is_coarse else "full labels", *map(str, options.dims)], rows
        )


if __name__ == "__main__":
    main()
