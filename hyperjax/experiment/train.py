"""A config in, a trained and tested run out: plan, train, test."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import PyTree
from ml_collections import ConfigDict

from hyperjax import console, data, files, parallel
from hyperjax.errors import UserError
from hyperjax.evaluation.accuracy import wilson_interval
from hyperjax.experiment import optimizer
from hyperjax.experiment.monitor import Monitor
from hyperjax.experiment.run import known_images
from hyperjax.experiment.run.run import Run, code_to_load
from hyperjax.experiment.starting.feature_statistics import with_estimates
from hyperjax.experiment.starting.plan import Plan
from hyperjax.experiment.starting.start import prepare
from hyperjax.experiment.workdir import results as stored_results
from hyperjax.experiment.workdir.lock import claim
from hyperjax.experiment.workdir.record import write_record
from hyperjax.training import checkpoints, signals
from hyperjax.training.loop import run_steps
from hyperjax.training.state import State, Variables

_NOT_VALIDATED = np.float32(-1)


def train_and_evaluate(
    config: ConfigDict,
    workdir: epath.PathLike | None = None,
    *,
    data: data.Source | None = None,
    stem: str = "runs/run",
    skip_finished: bool = False,
) -> tuple[epath.Path, dict[str, Any]]:
    """Train, or resume, the run in `workdir` (by default `STEM-HASH`), and test it.

    `data` replaces the config's: a pair of arrays, images and labels, or a dictionary with such a
    pair for "train" and for either or both of "validation" and "test".

    It returns the work directory and what it wrote to `results.json`. After SIGTERM or Ctrl-C it
    saves, and raises `Stopped`.
    """
    plan = parallel.together(lambda: prepare(config, workdir, stem, data))
    with signals.deferred() as received_signal, claim(plan.workdir, plan.record, plan.manifest):
        if not (results := skip_finished and stored_results.read_results(plan.workdir)):
            console.say(plan.description)
            plan = with_estimates(plan, lambda: signals.stop_if_asked(received_signal, 0))
            results = _finish(plan, *_train(plan, received_signal))
            signals.stop_if_asked(received_signal, plan.steps)  # A sweep must not go on.
    console.say(stored_results.outcome(results, plan.task.unit, plan.workdir))
    return plan.workdir, results


def _train(plan: Plan, received_signal: Callable[[], int]) -> tuple[Run, int | None]:
    """Train to the last step. It returns the run to test, and the step that it resumed from."""
    train, total, validation = plan.record.config.train, plan.steps, plan.dataset.validation
    resumed_from, state, best_score, weights = _restore(plan)
    run = best = plan.run(weights, first := resumed_from or 0)
    parallel.on_leader(lambda: _open(plan, first))
    if first == total:
        return run, resumed_from

    # A frozen backbone's pass may be stopped only here: later ones follow unsaved steps.
    may_stop = functools.partial(signals.stop_if_asked, received_signal, first)
    feed, stages = plan.stages(run.frozen, may_stop)
    saves = _every(train.checkpoint_every or total, total)
    validations = _every(train.validate_every, total) if validation else set()
    with contextlib.ExitStack() as stack:
        monitor = stack.enter_context(contextlib.closing(Monitor(run, plan)))
        if parallel.is_leader():
            writer = checkpoints.Writer(plan.workdir / "checkpoints", first)
            stack.callback(writer.close)

        def is_time_to_save() -> bool:
            return train.checkpoint_every is None and parallel.is_leader() and writer.is_due()

        snapshots = run_steps(
            stages,
            state,
            feed.resident,
            stack.enter_context(contextlib.closing(feed.inputs(first))),
            last_step=total,
            steps_per_dispatch=plan.steps_per_dispatch(feed),
            snapshots=saves | validations,
            wants_snapshot=is_time_to_save,
            probe=monitor.probe,
            on_metrics=monitor.log_step,
            received_signal=received_signal,
            advice=optimizer.advice_on_divergence(plan.groups),
        )
        for step, state, signal in snapshots:
            weights = run.frozen.joined(state.weights) if run.frozen else state.weights
            current = dataclasses.replace(run, variables=weights, step=step)
            if validation and step == total:
                current = current.remembering(validation.images)
            if not train.keep_best or best_score == _NOT_VALIDATED:
                best = current
            if validation and step in validations:
                scores, _ = score(plan, current, validation, "validation")
                monitor.log_validation(step, scores)
                if (main := np.float32(next(iter(scores.values())))) > best_score:
                    best_score, best = main, current
            if (step in saves or signal or is_time_to_save()) and parallel.is_leader():
                monitor.flush()  # The logs go first, so that no checkpoint is ahead of them.
                writer.save(step, _checkpoint(state, best_score, best.variables))
            if signal and step < total:
                raise signals.Stopped(step, signal)
    return dataclasses.replace(best, step=total), resumed_from


def _finish(plan: Plan, run: Run, resumed_from: int | None) -> dict[str, Any]:
    """Score the trained run, and write what it keeps of that."""
    if validation := plan.dataset.validation:
        run = run.remembering(validation.images)
    results = final_scores(plan, run) | {"steps": run.step, "resumed_from": resumed_from}
    results["weights"] = run.checksum
    if code_to_load(run.record):
        results["probe"] = run.probe()
    if plan.dataset.test is None:
        results["trained_on_all"] = True
    known, accuracy = known_images.measure(run, plan.dataset, plan.held_out)
    if accuracy is not None:
        results["cross_validation_accuracy"] = accuracy
    parallel.on_leader(lambda: known_images.write(run, known))
    # This file is written last, since it marks the run as finished.
    parallel.on_leader(lambda: files.write_json(run.workdir / "results.json", results))
    return results


def final_scores(plan: Plan, run: Run) -> dict[str, Any]:
    dataset, results = plan.dataset, dict[str, Any]()
    test = dataset.test if run.config.train.test else None
    for name, split in ("test", test), ("validation", dataset.validation):
        if split is not None:
            scores, about = score(plan, run, split, name)
            scores |= about | {"overlap": dataset.overlap[name]}
            if "accuracy" in scores and "interval" not in about:
                # Images of one subject tend to be right or wrong together, so they count as one.
                count = split.subjects.distinct if split.subjects else about["count"]
                low, high = wilson_interval(scores["accuracy"], int(count))
                scores |= {"accuracy_low": low, "accuracy_high": high}
            majority = plan.task.majority_accuracy(dataset.train, split)
            if majority is not None and "accuracy" in scores:
                scores["majority_accuracy"] = majority
            results |= {f"{name}_{key}": value for key, value in scores.items()}
    if test and (count := dataset.subject_overlap):
        results["test_subject_overlap"] = count
    return results


def score(
    plan: Plan, run: Run, split: data.Split, name: str
) -> tuple[dict[str, float], dict[str, float]]:
    """The task's scores, the main one first; and their count, with any interval."""
    given = plan.task.score(run, split, name)
    scores = {key: float(x) for key, x in given.items() if key not in stored_results.ABOUT_SCORES}
    if not scores or not all(0 <= value <= 1 for value in scores.values()):
        raise UserError(f"a task's scores must be from 0 to 1, not {scores}")
    interval = {"interval": float(given["interval"])} if "interval" in given else {}
    return scores, interval | {"count": int(given.get("count", len(split.labels)))}


def _open(plan: Plan, step: int) -> None:
    results = plan.workdir / "results.json"
    if step == 0 and results.exists():
        raise UserError(
            f"{plan.workdir} has finished, but its checkpoints are gone. Training again would "
            "replace its logs and results: choose another --workdir."
        )
    if step < plan.steps:  # Only a finished run has results.
        results.unlink(missing_ok=True)
    plan.manifest.write(plan.workdir)  # The record goes second, since its format promises the list.
    write_record(plan.workdir, plan.record)


def _every(period: int, total: int) -> set[int]:
    return {*range(period, total, period), total}


def _checkpoint(state: State, best_score: np.float32, weights: Variables) -> dict[str, PyTree]:
    return {"state": {**state._asdict(), "best_accuracy": best_score}, "weights": weights}


def _restore(plan: Plan) -> tuple[int | None, State, np.float32, Variables]:
    directory = plan.workdir / "checkpoints"

    def read() -> tuple[int, dict[str, PyTree]] | None:
        templates = _checkpoint(plan.state_shapes(), _NOT_VALIDATED, plan.shapes)
        return checkpoints.restore(directory, templates)

    restored = parallel.together(lambda: read() if directory.exists() else None)
    if len(set(steps := parallel.from_every_host(restored and restored[0]))) > 1:
        raise UserError(f"the hosts found different checkpoints in {directory}: steps {steps}")
    if restored is None:
        variables = plan.first_variables()
        return None, plan.first_state(variables), _NOT_VALIDATED, variables
    step, items = restored
    best_score = items["state"].pop("best_accuracy")
    return step, State(**items["state"]), best_score, items["weights"]
