"""One whole run, and where its time goes: python benchmarks/recipe.py WORKDIR CONFIG [TRAIN_FLAGS]

It runs `train.py` in a new WORKDIR with nothing cached. Training is timed by that command's own
log, so its logs, checkpoints and any wait for the compiler count.
"""

import os
import resource
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import timing
from ml_collections import ConfigDict
from tensorboardX.proto.event_pb2 import Event

from hyperjax import parallel
from hyperjax.config import override
from hyperjax.experiment import load
from hyperjax.experiment.starting.start import prepare

TRAIN = Path(__file__).parent.parent / "train.py"


def whole_command(*flags: str) -> dict[str, str]:
    with tempfile.TemporaryDirectory() as cache:
        started, environment = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": cache}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        subprocess.run([sys.executable, TRAIN, *flags], env=environment, check=True)
        seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    return {"whole command": f"{seconds:,.0f} s", "peak memory of the host": timing.megabytes(peak)}


def times_of_logged_steps(workdir: Path) -> Iterator[float]:
    """From TensorBoard's file, where a record is a length, a checksum, an event and a checksum."""
    (file,) = (workdir / "tensorboard").iterdir()
    with file.open("rb") as stream:
        while header := stream.read(12):
            event = Event.FromString(stream.read(struct.unpack("<QI", header)[0] + 4)[:-4])
            if any(value.tag == "loss" for value in event.summary.value):
                yield event.wall_time


def flops(config: ConfigDict) -> float:
    """XLA's count. In bfloat16 even a CPU gets plain convolutions."""
    plan = prepare(override(config, {"model.dtype": "bfloat16"}))
    _, stages = plan.stages()
    arguments = plan.state_shapes(), plan.feed.resident, next(plan.feed.inputs(0))
    programs = (
        jax.vmap(step, None, axis_name=parallel.AXIS, axis_size=1) for step in stages.values()
    )
    with jax.default_device(jax.devices("cpu")[0]):
        each = [jax.jit(step).lower(*arguments).cost_analysis()["flops"] for step in programs]
    return np.diff([*stages, plan.steps]) @ each


def main() -> None:
    workdir, name, *flags = sys.argv[1:]
    if Path(workdir).exists():
        sys.exit(f"{workdir} exists, and a resumed run would not show the whole time.")
    figures = whole_command(f"--workdir={workdir}", f"--config={name}", *flags)
    times = list(times_of_logged_steps(Path(workdir)))
    figures["from the first dispatch's end to the last"] = (
        f"{timing.figure(times[-1] - times[0])} s"
    )
    figures["PFLOP"] = f"{flops(load(workdir).config) / 1e15:.3g}"
    timing.print_setting("flax")
    timing.print_table(list(figures), [list(figures.values())])


if __name__ == "__main__":
    main()
