"""Train a model, or resume its training, and test it.

  hyperjax-train --config=cifar100 [--workdir=DIR] [--config.KEY=VALUE ...]

hyperjax/config.py lists the keys. With no --config, a --workdir that holds a run is resumed with
the config that it stores.
"""

import functools
import sys

from absl import flags

from hyperjax import files
from hyperjax.cli.common import run_command
from hyperjax.cli.settings import load_config, refuse_arguments, split_settings, stored_config
from hyperjax.experiment import train_and_evaluate


def main(settings: dict[str, str], argv: list[str]) -> None:
    refuse_arguments(argv)
    options = flags.FLAGS
    workdir = files.absolute(options.workdir) if options.workdir else None
    if workdir and not options["config"].present and (workdir / "config.json").exists():
        train_and_evaluate(stored_config(workdir, settings, options.trust_code), workdir)
    else:
        name, config = load_config(options.config, settings)
        train_and_evaluate(config, workdir, stem=f"runs/{name}")


def run() -> None:
    flags.DEFINE_string("config", "digits", "A config file or a shipped name, then any :VARIANT.")
    flags.DEFINE_string("workdir", None, "A folder or a gs:// path. By default runs/NAME-HASH.")
    flags.DEFINE_bool("trust_code", False, "Import the code that a stored config names.")
    settings, argv = split_settings(sys.argv, "--config.")
    run_command(functools.partial(main, settings), argv)
