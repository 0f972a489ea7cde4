"""Tune both geometries of the WordNet example: python benchmarks/wordnet.py CLOSURE.csv"""

import runpy
import sys
import time
from pathlib import Path

import timing

from hyperjax.manifolds import trees

EXAMPLE = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "embed_wordnet.py"))
RATES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0)


def trial(name: str, rate: float) -> list[str]:
    pairs, (c, _), started = (
        EXAMPLE["read_pairs"](sys.argv[1]),
        EXAMPLE["SPACES"][name],
        time.time(),
    )
    rank, precision = trees.ranking(
        EXAMPLE["embed"](pairs, int(pairs.max()) + 1, c, rate), pairs, c
    )
    return [name, str(rate), f"{rank:.2f}", f"{precision:.3f}", f"{time.time() - started:.0f} s"]


if __name__ == "__main__":
    timing.print_setting("optax")
    timing.print_table(
        ["geometry", "rate", "mean rank", "MAP", "time, with compiling"],
        (trial(name, rate) for name in EXAMPLE["SPACES"] for rate in RATES),
    )
