"""One stretch of training: restore, run the loop, and log, validate and save on the way."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import PyTree

from hyperjax import data, parallel
from hyperjax.errors import UserError
from hyperjax.experiment import optimizer, seen, stepping
from hyperjax.experiment.frozen import Frozen
from hyperjax.experiment.monitor import Monitor
from hyperjax.experiment.network import network_of
from hyperjax.experiment.prepare import Plan
from hyperjax.experiment.record import ABOUT_SCORES, write_record
from hyperjax.experiment.run import Run
from hyperjax.experiment.tasks.task import Task
from hyperjax.training import checkpoints
from hyperjax.training.loop import run_steps
from hyperjax.training.signals import Stopped, stop_if_asked
from hyperjax.training.step import State, Variables

_NOT_VALIDATED = np.float32(-1)


def fit(plan: Plan, received_signal: Callable[[], int]) -> tuple[Run, int | None]:
    """Train to the last step. It returns the run to test, and the step that it resumed from."""
    train, total, validation = plan.record.config.train, plan.steps, plan.dataset.validation
    resumed_from, state, best_score, weights = _restore(plan)
    first = resumed_from or 0
    network = network_of(plan.record)
    frozen = Frozen.of(plan.record, network, weights)
    run = Run(plan.workdir, plan.record, network, weights, first, frozen)
    parallel.on_leader(lambda: _open(plan, first))
    if first == total:
        return run, resumed_from

    # Only now may an extraction be stopped: later ones follow steps that are not yet saved.
    may_stop = functools.partial(stop_if_asked, received_signal, first)
    feed, stages = stepping.stages(plan, frozen, may_stop)
    saves = _every(train.checkpoint_every, total)
    validations = _every(train.validate_every, total) if validation else set()
    with contextlib.ExitStack() as stack:
        monitor = stack.enter_context(contextlib.closing(Monitor(run, plan)))
        if parallel.is_leader():
            writer = checkpoints.Writer(plan.workdir / "checkpoints", first)
            stack.callback(writer.close)
        pauses = run_steps(
            stages,
            state,
            feed.resident,
            stack.enter_context(contextlib.closing(feed.inputs(first))),
            pauses=sorted(saves | validations | monitor.tracked_steps),
            steps_per_dispatch=stepping.steps_per_dispatch(run.config),
            on_metrics=monitor.log_step,
            received_signal=received_signal,
            advice=optimizer.advice_on_divergence(plan.groups),
        )
        for step, state, signal in pauses:
            latest = frozen.joined(state.weights) if frozen else state.weights
            current = dataclasses.replace(run, variables=latest, step=step)
            monitor.track(current)
            if not train.keep_best or best_score == _NOT_VALIDATED:
                weights = latest
            if validation and step in validations:
                scores, _ = score(plan.task, current, validation, "validation")
                monitor.log_validation(step, scores)
                if (main := np.float32(next(iter(scores.values())))) > best_score:
                    best_score, weights = main, latest
            if (step in saves or signal) and parallel.is_leader():
                monitor.flush()  # first, so that no checkpoint is ahead of the logs
                writer.save(step, _items(state, best_score, weights))
            if signal and step < total:
                raise Stopped(step, signal)
    return dataclasses.replace(run, variables=weights, step=total), resumed_from


def score(
    task: Task, run: Run, split: data.Split, part: str
) -> tuple[dict[str, float], dict[str, float]]:
    """The task's scores, the main one first; and their count, with any interval."""
    scores = task.score(run, split, part)
    shares = {name: float(x) for name, x in scores.items() if name not in ABOUT_SCORES}
    if not shares or not all(0 <= share <= 1 for share in shares.values()):
        raise UserError(f"a task's scores must be shares from 0 to 1, not {shares}")
    interval = {"interval": float(scores["interval"])} if "interval" in scores else {}
    return shares, interval | {"count": int(scores.get("count", len(split.labels)))}


def _open(plan: Plan, step: int) -> None:
    results = plan.workdir / "results.json"
    if step == 0 and results.exists():
        raise UserError(
            f"{plan.workdir} has finished, but its checkpoints are gone. Training again would "
            "replace its logs and results: choose another --workdir."
        )
    if step < plan.steps:  # only a finished run has results
        results.unlink(missing_ok=True)
    write_record(plan.workdir, plan.record)
    seen.write(plan.workdir, plan.dataset, plan.before)


def _every(period: int, total: int) -> set[int]:
    return {*range(period, total, period), total}


def _items(state: State, best_score: np.float32, weights: Variables) -> dict[str, PyTree]:
    return {"state": {**state._asdict(), "best_accuracy": best_score}, "weights": weights}


def _restore(plan: Plan) -> tuple[int | None, State, np.float32, Variables]:
    directory = plan.workdir / "checkpoints"

    def read() -> tuple[int, dict[str, PyTree]] | None:
        templates = _items(stepping.state_shapes(plan), _NOT_VALIDATED, plan.shapes)
        return checkpoints.restore(directory, templates)

    restored = parallel.together(lambda: read() if directory.exists() else None)
    if len(set(steps := parallel.from_every_host(restored and restored[0]))) > 1:
        raise UserError(f"the hosts found different checkpoints in {directory}: steps {steps}")
    if restored is None:
        variables = stepping.first_variables(plan)
        return None, stepping.first_state(plan, variables), _NOT_VALIDATED, variables
    step, items = restored
    best_score = items["state"].pop("best_accuracy")
    return step, State(**items["state"]), best_score, items["weights"]
