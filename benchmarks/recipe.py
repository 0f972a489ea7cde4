"""One whole run, and where its time goes: python benchmarks/recipe.py WORKDIR CONFIG [TRAIN_FLAGS]

It runs `train.py` in a new WORKDIR with nothing cached, for the accuracy, the time and the peak
memory. Then it times the steps alone at each size of image, and counts their arithmetic.
"""

import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import timing
from ml_collections import ConfigDict
from workloads import training_loop

from hyperjax import parallel
from hyperjax.cli.launch import use_huge_pages
from hyperjax.config import override
from hyperjax.experiment import load
from hyperjax.experiment.run.run import Run
from hyperjax.experiment.starting.start import prepare
from hyperjax.training.logs import read_rows

TRAIN = Path(__file__).parent.parent / "train.py"


def whole_command(*flags: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as cache:
        started, environment = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": cache}
        subprocess.run([sys.executable, TRAIN, *flags], env=environment, check=True)
        seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    return {"whole command": f"{seconds:,.0f} s", "peak memory of the host": timing.megabytes(peak)}


def flops_per_step(config: ConfigDict) -> list[float]:
    """XLA's count for each stage. In bfloat16 even a CPU gets plain convolutions."""
    plan = prepare(override(config, {"model.dtype": "bfloat16"}))
    _, stages = plan.stages()
    arguments = plan.state_shapes(), plan.feed.resident, next(plan.feed.inputs(0))
    programs = (
        jax.vmap(step, None, axis_name=parallel.AXIS, axis_size=1) for step in stages.values()
    )
    with jax.default_device(jax.devices("cpu")[0]):
        return [jax.jit(step).lower(*arguments).cost_analysis()["flops"] for step in programs]


def seconds_per_step(run: Run, stage: int) -> float:
    """With the run's own pauses, which count on an accelerator: each copies the whole state."""
    pauses = len(read_rows(run.workdir / "paths.jsonl", run.step)) - 1
    dispatch = prepare(run.config).steps_per_dispatch
    steps = dispatch * math.ceil(run.step / pauses / dispatch) if parallel.on_accelerator() else 2
    work = training_loop(run.config, steps, stage)
    work.run()
    return timing.best_seconds({"": work})[""] / steps


def main() -> None:
    use_huge_pages()
    workdir, name, *flags = sys.argv[1:]
    if Path(workdir).exists():
        sys.exit(f"{workdir} exists, and a resumed run would not show the whole time.")
    figures = whole_command(f"--workdir={workdir}", f"--config={name}", *flags)
    run = load(workdir)
    counts = np.diff([*prepare(run.config).image_scales, run.step])
    seconds = [seconds_per_step(run, stage) for stage in range(len(counts))]
    figures["steps alone, from a sample of each size"] = f"{timing.figure(counts @ seconds)} s"
    figures["PFLOP"] = f"{counts @ flops_per_step(run.config) / 1e15:.3g}"
    timing.print_setting("flax")
    timing.print_table(list(figures), [list(figures.values())])


if __name__ == "__main__":
    main()
