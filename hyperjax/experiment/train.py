"""A config in, a trained and tested run out."""

import dataclasses
import json
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hyperjax import files, parallel
from hyperjax.experiment import build, start
from hyperjax.experiment import workdir as workdirs
from hyperjax.experiment.checks import check_config
from hyperjax.experiment.fit import fit
from hyperjax.experiment.scores import final_scores
from hyperjax.training import signals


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
    dataset, record, backbone = parallel.together(lambda: start.read_inputs(config))
    workdirs.check_hosts_agree(record)
    feed = parallel.together(lambda: build.feed(config, dataset.train))
    workdir = files.absolute(workdir or workdirs.default_path(stem, record))

    with signals.deferred() as received_signal, workdirs.claim(workdir):
        earlier = parallel.together(lambda: workdirs.earlier_record(workdir, record))
        if skip_finished and (workdir / "results.json").exists():
            return workdir, json.loads((workdir / "results.json").read_text())
        if earlier is not None:  # the same labels, which may since have been named
            record = dataclasses.replace(earlier, config=config, class_names=record.class_names)
        elif config.model.curvature_mode == "estimated":
            record = start.with_estimated_curvature(record, dataset.train, backbone)
        run, resumed_from = fit(workdir, record, dataset, feed, backbone, received_signal)
        results = final_scores(run, dataset) | {"steps": run.step, "resumed_from": resumed_from}
        parallel.on_leader(lambda: files.write_json(workdir / "results.json", results))
        if signal := max(parallel.from_every_host(received_signal())):  # a sweep must not go on
            raise signals.Stopped(run.step, signal)
    return workdir, results
