"""hyperjax's own training loop, as something to time."""

import timing
from ml_collections import ConfigDict

from hyperjax.experiment import build, start
from hyperjax.training.loop import run_steps

_ROUNDS = 100_000


def training_loop(config: ConfigDict, steps: int, stage: int = -1) -> timing.Work:
    """Each run takes `steps` steps at one size of image, and copies the state to the host."""
    dataset, record, backbone = start.read_inputs(config)
    feed = build.feed(config, dataset.train)
    stages, state = start.stages_and_state(record, feed, _ROUNDS * steps, backbone)
    pauses = run_steps(
        {0: list(stages.values())[stage]},
        state,
        feed.resident,
        feed.inputs(0),
        pauses=list(range(steps, _ROUNDS * steps, steps)),
        steps_per_dispatch=build.steps_per_dispatch(config),
        on_metrics=lambda step, metrics: None,
        received_signal=lambda: 0,
    )
    return timing.Work(lambda: next(pauses))
