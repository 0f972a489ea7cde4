"""Choose the head of `cifar100_best`: python benchmarks/tune.py CIFAR100_FOLDER OUTPUT [FLAGS]

Short runs on a narrower network are scored on a fifth of the training images, which they do not
train on. The test set is never scored. OUTPUT/flags gets the winner's flags for `train.py`.
"""

import json
import sys
from pathlib import Path

import timing

from hyperjax.cli.settings import load_config, split_settings
from hyperjax.config import flatten
from hyperjax.experiment.sweep import sweep
from hyperjax.experiment.workdir import read_record

SHORT = {"model.backbone": "wrn-16-4", "train.epochs": "20"}
HELD_OUT = {"data.validation_fraction": "0.2", "train.test": "False"}
GRID = {"model.head": ["poincare", "lorentz", "busemann"], "model.clip_radius": [1.0, 2.0]}


def main() -> None:
    settings, arguments = split_settings(sys.argv[1:], "--config.")
    source, output = map(Path, arguments)
    settings = SHORT | HELD_OUT | settings | {"data.path": str(source)}
    name, config = load_config("cifar100_best", settings)
    workdirs, diverged = sweep({name: config}, GRID, output)
    scores = {}
    for workdir in workdirs:
        keys = flatten(read_record(workdir).config)
        results = json.loads((workdir / "results.json").read_text())
        scores[tuple(str(keys[key]) for key in GRID)] = results["validation_accuracy"]
    print(*diverged, "", sep="\n")
    timing.print_setting("flax")
    rows = [[*point, f"{accuracy:.2%}"] for point, accuracy in scores.items()]
    timing.print_table([*GRID, "held-out accuracy"], rows)
    best = zip(GRID, max(scores, key=scores.__getitem__), strict=True)
    (output / "flags").write_text("".join(f"--config.{key}={value}\n" for key, value in best))


if __name__ == "__main__":
    main()
