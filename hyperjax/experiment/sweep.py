"""Many runs, one after another: each config at every point of a grid."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hyperjax import console
from hyperjax.config import experiment_keys, override
from hyperjax.errors import UserError
from hyperjax.experiment.starting.checks import check_config, warn_of_unused
from hyperjax.experiment.train import train_and_evaluate
from hyperjax.training.loop import Diverged


def sweep(
    configs: Mapping[str, ConfigDict], grid: Mapping[str, Sequence[Any]], folder: epath.PathLike
) -> tuple[list[epath.Path], list[str]]:
    """Train what has not finished, in `folder/NAME-HASH`.

    It returns the finished work directories, and a line for each run that diverged.
    """
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    runs = [
        (name, " ".join([name, *(f"{k}={v}" for k, v in point.items())]), override(config, point))
        for point in points
        for name, config in configs.items()
    ]
    seen: dict[str, str] = {}
    for _, label, config in runs:  # all of them now, rather than one of them hours from now
        check_config(config)
        if (keys := str(experiment_keys(config))) in seen:
            raise UserError(f"{seen[keys]!r} and {label!r} are the same experiment")
        seen[keys] = label
    for config in configs.values():
        warn_of_unused(config, grid)
    finished, diverged = [], []
    for index, (name, label, config) in enumerate(runs, 1):
        console.say(f"Run {index} of {len(runs)}: {label}")
        try:
            stem = str(epath.Path(folder) / name)
            finished.append(train_and_evaluate(config, stem=stem, skip_finished=True)[0])
        except Diverged as error:
            diverged.append(f"{label}: {error}")
    return finished, diverged
