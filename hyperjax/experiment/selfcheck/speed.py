"""How fast a config's input arrives, beside how fast its training step takes it."""

import contextlib
import itertools
import tempfile
import time
from collections.abc import Iterator

from jaxtyping import PyTree
from ml_collections import ConfigDict

from hyperjax import parallel
from hyperjax.experiment.starting.start import prepare
from hyperjax.experiment.workdir.lock import check_hosts_agree
from hyperjax.training.loop import run_steps

_DOUBLINGS = 12  # at most, of the number of steps that are timed


def check_speed(config: ConfigDict, seconds: float) -> str:
    """It fails if the data cannot be read or the step cannot run. Slow input is only reported."""
    with tempfile.TemporaryDirectory() as no_run:
        plan = parallel.together(lambda: prepare(config, no_run))
    check_hosts_agree(plan.record, plan.manifest)
    variables = plan.first_variables()
    feed, stages = plan.stages(plan.run(variables).frozen)
    with contextlib.closing(feed.inputs(0)) as inputs:
        first = parallel.together(lambda: next(inputs))
        reading = _seconds_per_step(_read(inputs), seconds)
    at_once = plan.steps_per_dispatch(feed)
    doublings = [at_once * 2**power for power in range(_DOUBLINGS + 1)]
    snapshots = run_steps(  # at the images' full size, on the same inputs again and again
        {0: stages[max(stages)]},
        plan.first_state(variables),
        feed.resident,
        itertools.repeat(first),
        last_step=2 * doublings[-1],
        steps_per_dispatch=at_once,
        snapshots=doublings,
    )
    training = _seconds_per_step((snapshot.step for snapshot in snapshots), seconds)
    images = plan.task.images_per_step
    verdict = "the input keeps up"
    if reading > training:
        verdict = (
            f"the devices would wait {1 - training / reading:.0%} of the time, so give "
            "data.workers more cores, or the data a faster disk"
        )
    return (
        f"the input gives {images / reading:,.0f} images/s and the step takes "
        f"{images / training:,.0f}; {verdict}"
    )


def _read(inputs: Iterator[PyTree]) -> Iterator[int]:
    for step, _ in enumerate(inputs, 1):
        if step.bit_count() == 1:
            yield step


def _seconds_per_step(progress: Iterator[int], seconds: float) -> float:
    """On the slowest host. `progress` yields the number of steps done whenever that has doubled.

    Only the last stretch counts, so that compiling and batches that were read ahead do not.
    """
    done = parallel.together(lambda: next(progress))
    for _ in range(_DOUBLINGS):
        began, before = time.perf_counter(), done
        done = parallel.together(lambda: next(progress))
        elapsed = max(parallel.from_every_host(time.perf_counter() - began))
        if elapsed >= seconds / 3:
            break
    return elapsed / (done - before)
