"""Train a grid of runs, skipping those that have finished, and compare them.

  hyperjax-sweep --config=mnist [--variants=linear,clipped] [--seeds=5]
                 [--grid.KEY=A,B,... ...] [--config.KEY=VALUE ...] [--output=DIR]

Each --config gets a comparison of its own.
"""

import functools
import sys

from absl import flags
from etils import epath

from hyperjax import console
from hyperjax.cli.common import run_command
from hyperjax.cli.settings import load_config, refuse_arguments, split_settings
from hyperjax.config import parse_value
from hyperjax.errors import UserError
from hyperjax.experiment.comparison import compare
from hyperjax.experiment.sweep import sweep


def main(settings: dict[str, str], axes: dict[str, str], argv: list[str]) -> None:
    refuse_arguments(argv)
    options = flags.FLAGS
    grid = {key: [parse_value(key, x) for x in text.split(",")] for key, text in axes.items()}
    if options.seeds:
        if "seed" in settings | axes:
            raise UserError("--seeds sets the seeds: leave out --config.seed and --grid.seed")
        grid = {"seed": list(range(options.seeds)), **grid}
    experiments = {
        load_config(choice, settings)[0]: dict(
            load_config(variant, settings) for variant in _with_variants(choice, options.variants)
        )
        for choice in options.config
    }
    failures = []
    for name, configs in experiments.items():
        finished, diverged = sweep(configs, grid, options.output)
        failures += diverged
        if finished:
            folder = epath.Path(options.output) / "-".join(["comparison", name, *axes])
            console.say("\n\n".join(map(str, compare(finished, folder))))
            console.say(f"The table and its plots are in {folder / 'report.html'}")
    if failures:
        raise UserError("\n".join(["these runs are not in the comparison:", *failures]))


def _with_variants(choice: str, variants: list[str]) -> list[str]:
    separator = "," if ":" in choice else ":"
    return [f"{choice}{separator}{variant}" for variant in variants] or [choice]


def run() -> None:
    flags.DEFINE_multi_string("config", None, "As for hyperjax-train; may repeat.", required=True)
    flags.DEFINE_list("variants", [], "Variants of the config to compare.")
    flags.DEFINE_integer("seeds", None, "Run every point with seeds 0, 1, ...", lower_bound=1)
    flags.DEFINE_string("output", "runs", "The folder or gs:// path for runs and comparisons.")
    settings, argv = split_settings(sys.argv, "--config.")
    axes, argv = split_settings(argv, "--grid.")
    run_command(functools.partial(main, settings, axes), argv)
