"""Evaluate a run: `python eval.py --workdir=DIR`. Installed, this is `hyperjax-eval`."""

from hyperjax.cli.evaluate import run

if __name__ == "__main__":
    run()
