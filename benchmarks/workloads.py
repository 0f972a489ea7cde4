"""hyperjax's own training loop, as something to time."""

import jax
import timing
from ml_collections import ConfigDict

from hyperjax.config import override
from hyperjax.experiment.starting.start import prepare
from hyperjax.training.loop import run_steps

_STEPS = 10_000_000


def training_loop(config: ConfigDict, steps: int, stage: int = -1) -> timing.Work:
    """Each run takes `steps` steps at one size of image, and brings the state to the host."""
    plan = prepare(override(config, {"train.steps": _STEPS}))
    feed, stages = plan.stages()
    snapshots = run_steps(
        {0: list(stages.values())[stage]},
        plan.first_state(plan.first_variables()),
        feed.resident,
        feed.inputs(0),
        last_step=_STEPS,
        steps_per_dispatch=plan.steps_per_dispatch(feed),
        snapshots=range(steps, _STEPS, steps),
    )

    def run() -> None:
        next(snapshots)
        # The loop has queued later steps, which would otherwise run in a rival's time.
        jax.block_until_ready(jax.live_arrays())

    return timing.Work(run)
