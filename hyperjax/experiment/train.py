"""A config in, a trained and tested run out."""

import dataclasses
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hyperjax import console, data, files, parallel
from hyperjax.config import experiment_keys
from hyperjax.experiment import build, start
from hyperjax.experiment import workdir as workdirs
from hyperjax.experiment.checks import check_config
from hyperjax.experiment.fit import fit
from hyperjax.experiment.scores import final_scores
from hyperjax.training import signals
from hyperjax.training.step import Variables


def train_and_evaluate(
    config: ConfigDict,
    workdir: epath.PathLike | None = None,
    *,
    stem: str = "runs/run",
    skip_finished: bool = False,
) -> tuple[epath.Path, dict[str, Any]]:
    """Train, or resume, the run in `workdir` (by default `STEM-HASH`), and test it.

    It returns the work directory and what it wrote to `results.json`. After SIGTERM or Ctrl-C it
    saves, and raises `Stopped`.
    """
    parallel.together(lambda: check_config(config))
    workdir, inputs = parallel.together(lambda: _find_run(config, workdir, stem))
    dataset, record, backbone = inputs
    workdirs.check_hosts_agree(record)
    feed = parallel.together(lambda: build.feed(config, dataset.train))

    with signals.deferred() as received_signal, workdirs.claim(workdir):
        earlier = parallel.together(lambda: workdirs.earlier_record(workdir, record))
        if skip_finished and (results := workdirs.read_results(workdir)):
            return workdir, results
        console.say(dataset.describe())
        if earlier is not None:  # the same labels, which may since have been named
            began = {name: getattr(earlier, name) for name in ("initial_curvature", "first_format")}
            record = dataclasses.replace(record, preprocessing=earlier.preprocessing, **began)
        elif config.model.curvature_mode == "estimated":
            record = start.with_estimated_curvature(record, dataset.train, backbone)
        run, resumed_from = fit(workdir, record, dataset, feed, backbone, received_signal)
        facts = {"steps": run.step, "resumed_from": resumed_from, "weights": run.checksum}
        results = final_scores(run, dataset) | facts
        parallel.on_leader(lambda: files.write_json(workdir / "results.json", results))
        if signal := max(parallel.from_every_host(received_signal())):  # a sweep must not go on
            raise signals.Stopped(run.step, signal)
    return workdir, results


def _find_run(
    config: ConfigDict, workdir: epath.PathLike | None, stem: str
) -> tuple[epath.Path, tuple[data.Dataset, workdirs.Record, Variables | None]]:
    """The work directory, and the inputs as the run that is in it has had them."""
    fresh = None if workdir else start.read_inputs(config)  # the default name depends on the data
    path = files.absolute(workdirs.default_path(stem, fresh[1]) if fresh else workdir or "")
    if (path / "config.json").exists():
        stored = workdirs.read_record(path)
        reads_alike = fresh and fresh[1].earlier == stored.earlier
        if experiment_keys(stored.config) == experiment_keys(config) and not reads_alike:
            return path, start.read_inputs(config, stored.earlier)
    return path, fresh or start.read_inputs(config)
