"""One stretch of training: restore, run the loop, and log, validate and save on the way."""

import contextlib
import dataclasses
from collections.abc import Callable

import numpy as np
from etils import epath
from jaxtyping import PyTree

from hyperjax import data, parallel
from hyperjax.errors import UserError
from hyperjax.experiment import build, start
from hyperjax.experiment.monitor import Monitor
from hyperjax.experiment.run import Run, network_of
from hyperjax.experiment.scored import record_seen
from hyperjax.experiment.scores import validation_accuracy
from hyperjax.experiment.workdir import Record, write_record
from hyperjax.training import checkpoints
from hyperjax.training.loop import run_steps
from hyperjax.training.signals import Stopped
from hyperjax.training.step import State, Variables

_NOT_VALIDATED = np.float32(-1)


def fit(
    workdir: epath.Path,
    record: Record,
    dataset: data.Dataset,
    feed: data.Feed,
    backbone: Variables | None,
    received_signal: Callable[[], int],
) -> tuple[Run, int | None]:
    """Train to the last step. It returns the run to test, and the step that it resumed from."""
    config, train = record.config, record.config.train
    total = build.total_steps(config, len(dataset.train.labels))
    rate = build.learning_rate(config, total)
    stages, fresh = start.stages_and_state(record, feed, total, backbone)
    directory = workdir / "checkpoints"
    resumed_from, state, best_accuracy, weights = _restore(directory, fresh)
    first = resumed_from or 0
    run = Run(workdir, record, network_of(record), weights, first)
    parallel.on_leader(lambda: _open(run, dataset, total))
    if first == total:
        return run, resumed_from

    saves = _every(train.checkpoint_every, total)
    validations = _every(train.validate_every, total) if dataset.validation else set()
    with contextlib.ExitStack() as stack:
        monitor = stack.enter_context(contextlib.closing(Monitor(run, dataset.train, total, rate)))
        if parallel.is_leader():
            writer = stack.enter_context(contextlib.closing(checkpoints.Writer(directory, first)))
        pauses = run_steps(
            stages,
            state,
            feed.resident,
            stack.enter_context(contextlib.closing(feed.inputs(first))),
            pauses=sorted(saves | validations | monitor.tracked_steps),
            steps_per_dispatch=build.steps_per_dispatch(config),
            on_metrics=monitor.log_step,
            received_signal=received_signal,
        )
        for step, state, signal in pauses:
            current = dataclasses.replace(run, variables=state.weights, step=step)
            monitor.track(current)
            if not train.keep_best or best_accuracy == _NOT_VALIDATED:
                weights = state.weights
            if step in validations:
                accuracy = validation_accuracy(current, dataset)
                monitor.log_validation(step, accuracy)
                if np.float32(accuracy) > best_accuracy:
                    best_accuracy, weights = np.float32(accuracy), state.weights
            if (step in saves or signal) and parallel.is_leader():
                monitor.flush()  # first, so that no checkpoint is ahead of the logs
                writer.save(step, _items(state, best_accuracy, weights))
            if signal and step < total:
                raise Stopped(step, signal)
    return dataclasses.replace(run, variables=weights, step=total), resumed_from


def _open(run: Run, dataset: data.Dataset, total: int) -> None:
    results = run.workdir / "results.json"
    if run.step == 0 and results.exists():
        raise UserError(
            f"{run.workdir} has finished, but its checkpoints are gone. Training again would "
            "replace its logs and results: choose another --workdir."
        )
    if run.step < total:  # only a finished run has results
        results.unlink(missing_ok=True)
    write_record(run.workdir, run.record)
    record_seen(run.workdir, dataset)


def _every(period: int, total: int) -> set[int]:
    return {*range(period, total, period), total}


def _items(state: State, best_accuracy: np.float32, weights: Variables) -> dict[str, PyTree]:
    return {"state": {**state._asdict(), "best_accuracy": best_accuracy}, "weights": weights}


def _restore(
    directory: epath.Path, fresh: State
) -> tuple[int | None, State, np.float32, Variables]:
    templates = _items(fresh, _NOT_VALIDATED, fresh.weights)
    restored = parallel.together(lambda: checkpoints.restore(directory, templates))
    step, items = restored or (None, templates)
    if len(set(steps := parallel.from_every_host(step))) > 1:
        raise UserError(f"the hosts found different checkpoints in {directory}: steps {steps}")
    best_accuracy = items["state"].pop("best_accuracy")
    return step, State(**items["state"]), best_accuracy, items["weights"]
