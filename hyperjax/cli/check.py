"""Check in about a minute that these devices, hosts and storage can train.

  hyperjax-check [--config=cifar100] [--workdir=DIR] [--config.KEY=VALUE ...]

Give it the flags of the training command. It changes no run, and exits with 1 if a check fails.
"""

import functools
import sys

from absl import flags

from hyperjax.cli.common import run_command
from hyperjax.cli.settings import load_config, refuse_arguments, split_settings
from hyperjax.experiment.selfcheck import CHECKS, check


def main(settings: dict[str, str], argv: list[str]) -> None:
    refuse_arguments(argv)
    _, config = load_config(flags.FLAGS.config, settings)
    check(config, flags.FLAGS.workdir, flags.FLAGS.checks, flags.FLAGS.seconds)


def run() -> None:
    flags.DEFINE_string("config", "digits", "The config whose input and step are timed.")
    flags.DEFINE_string("workdir", "runs", "The folder or gs:// path to try a checkpoint in.")
    flags.DEFINE_list("checks", list(CHECKS), "Which checks to run.")
    flags.DEFINE_float("seconds", 8, "About how long to time the input, and then the step.")
    settings, argv = split_settings(sys.argv, "--config.")
    run_command(functools.partial(main, settings), argv)
