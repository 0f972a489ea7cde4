"""Train a model, or resume its training, and test it.

  hyperjax-train --config=cifar100 [--workdir=DIR] [--config.KEY=VALUE ...]

hyperjax/config.py lists the keys.
"""

import functools
import sys

from absl import flags

from hyperjax import console
from hyperjax.cli.common import run_command
from hyperjax.cli.settings import load_config, refuse_arguments, split_settings
from hyperjax.experiment import train_and_evaluate
from hyperjax.experiment.record import shares
from hyperjax.experiment.tasks.task import task_of


def main(settings: dict[str, str], argv: list[str]) -> None:
    refuse_arguments(argv)
    name, config = load_config(flags.FLAGS.config, settings)
    workdir, results = train_and_evaluate(config, flags.FLAGS.workdir, stem=f"runs/{name}")
    key, share = next(iter(shares(results).items()))
    score = f"{key.replace('_', ' ').capitalize()} {share:.2%}"
    if config.train.test:
        score += f" on {results['test_count']:,} {task_of(config).unit}"
    if overlap := results.get("test_overlap"):
        score += f" ({overlap:,} test images are also training images)"
    console.say(f"{score}. The run is in {workdir}")


def run() -> None:
    flags.DEFINE_string("config", "digits", "A config file or a shipped name, then any :VARIANT.")
    flags.DEFINE_string("workdir", None, "A folder or a gs:// path. By default runs/NAME-HASH.")
    settings, argv = split_settings(sys.argv, "--config.")
    run_command(functools.partial(main, settings), argv)
