"""A config in, a trained and tested run out."""

from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hyperjax import console, files, parallel
from hyperjax.data import Source
from hyperjax.experiment import reference
from hyperjax.experiment.estimates import with_estimates
from hyperjax.experiment.fit import fit, score
from hyperjax.experiment.prepare import Plan, prepare
from hyperjax.experiment.record import failure_to_learn, read_results, shares
from hyperjax.experiment.run import Run, code_to_load
from hyperjax.experiment.workdir import claim
from hyperjax.training import signals


def train_and_evaluate(
    config: ConfigDict,
    workdir: epath.PathLike | None = None,
    *,
    data: Source | None = None,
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
    with signals.deferred() as received_signal, claim(plan.workdir, plan.record):
        if skip_finished and (results := read_results(plan.workdir)):
            console.say(_outcome(plan, results))
            return plan.workdir, results
        console.say(plan.description)
        estimated = with_estimates(plan, lambda: signals.stop_if_asked(received_signal, 0))
        run, resumed_from = fit(estimated, received_signal)
        results = final_scores(run, plan) | {"steps": run.step, "resumed_from": resumed_from}
        results["weights"] = run.checksum
        if code_to_load(run.record):
            results["probe"] = run.probe()
        known = reference.measure(run, plan)
        parallel.on_leader(lambda: _finish(run, known, results))
        signals.stop_if_asked(received_signal, run.step)  # a sweep must not go on
    console.say(_outcome(plan, results))
    return plan.workdir, results


def _outcome(plan: Plan, results: dict[str, Any]) -> str:
    key, value = next(iter(shares(results).items()))
    line = f"{key.replace('_', ' ').capitalize()} {value:.2%}"
    if plan.record.config.train.test:
        line += f" on {results['test_count']:,} {plan.task.unit}"
    if overlap := results.get("test_overlap"):
        line += f" ({overlap:,} test images are also training images)"
    line += f". The run is in {plan.workdir}"
    return f"{line}\n{failure}" if (failure := failure_to_learn(results)) else line


def _finish(run: Run, known: reference.Reference, results: dict[str, Any]) -> None:
    reference.write(run, known)
    files.write_json(run.workdir / "results.json", results)  # last, since it marks the end


def final_scores(run: Run, plan: Plan) -> dict[str, Any]:
    dataset = plan.dataset
    results: dict[str, Any] = {}
    splits = {"test": dataset.test if run.config.train.test else None}
    for part, split in (splits | {"validation": dataset.validation}).items():
        if split is not None:
            scores, about = score(plan.task, run, split, part)
            scores |= about | {"overlap": dataset.overlap[part]}
            majority = plan.task.majority_accuracy(dataset.train, split)
            if majority is not None and "accuracy" in scores:
                scores["majority_accuracy"] = majority
            results |= {f"{part}_{name}": value for name, value in scores.items()}
    return results
