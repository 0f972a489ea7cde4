"""A work directory in, the results of its evaluators and a report out."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from hyperjax import console, files, parallel
from hyperjax.config import experiment_keys
from hyperjax.data.sources.splits import listed
from hyperjax.experiment.evaluators.context import Context
from hyperjax.experiment.evaluators.evaluator import Evaluator, Result
from hyperjax.experiment.evaluators.result_files import (
    prepare_folder,
    read_result,
    write_plots,
    write_result,
)
from hyperjax.experiment.evaluators.settings import Settings
from hyperjax.experiment.run.run import Run, load
from hyperjax.experiment.source_hash import source_hash
from hyperjax.experiment.starting.checks import unused_keys
from hyperjax.experiment.workdir.record import IN_MEMORY
from hyperjax.report import inputs
from hyperjax.report.page import Section, render_report
from hyperjax.report.tables import Table, printable


def evaluate(
    workdir: epath.PathLike, settings: Settings | None = None, output: epath.PathLike | None = None
) -> dict[str, Result]:
    """Measure a run's newest checkpoint, and write `TASK.json`, `figures/` and `report.html`.

    They go to `output`, by default the run's `eval/`; nothing else in the run is touched.
    A result that either folder holds for the same weights, data and settings is not measured again.
    """
    settings = settings or Settings()
    run = parallel.together(lambda: load(workdir, trust_code=settings.trust_code))
    context = Context(run, settings.data, settings.seed)
    possible, chosen = parallel.together(lambda: settings.evaluators(context))
    folders = [prepare_folder(output or run.workdir / "eval"), run.workdir / "eval"]
    sources = parallel.together(
        lambda: [_identity(each, context) | each.depends_on(context) for each in chosen]
    )
    console.say(" ".join([_describe(context), *context.notes]))
    results = {}
    for evaluator, source in zip(chosen, sources, strict=True):
        result = read_result(folders, evaluator, source)
        if not all(parallel.from_every_host(result is not None)) or result is None:
            values, plots, _ = evaluator.measure(context)
            values = _plain(values | {"source": source, "notes": context.notes})
            result = Result(values, plots, evaluator)
        if parallel.is_leader():
            write_result(folders[0], result)
        results[evaluator.name] = result
    if parallel.is_leader():
        _write_report(context, possible, results, folders[0])
    return results


def _identity(evaluator: Evaluator, context: Context) -> dict[str, Any]:
    kind: Any = type(evaluator)
    is_own = not kind.__module__.startswith("hyperjax.")
    return context.identity | ({"code": source_hash(kind, kind.__module__)} if is_own else {})


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    """The values as JSON gives them back, so that a new result is like a saved one."""
    return json.loads(json.dumps(values, default=lambda array: np.asarray(array).tolist()))


def _write_report(
    context: Context,
    possible: Sequence[Evaluator],
    results: Mapping[str, Result],
    folder: epath.Path,
) -> None:
    """Write the page. It keeps earlier results while the weights and the data are the same."""
    run, model = context.run, context.run.config.model
    found = {
        each.name: results.get(each.name) or read_result([folder], each, _identity(each, context))
        for each in possible
    }
    shown = {name: result for name, result in found.items() if result is not None}
    weights = f"step {run.step:,}, weights {run.checksum}"
    subtitle = " ".join(
        [f"Backbone {model.backbone}, head {model.head}, {weights}.", *context.notes]
    )
    if earlier := [name for name in shown if name not in results]:
        subtitle += f" From earlier evaluations, with their own settings: {', '.join(earlier)}."

    keys = [[key, str(value)] for key, value in _used_settings(run).items()]
    appendix = [table for each in shown.values() for table in each.evaluator.appendix(each.values)]
    appendix.append(Table("The run's settings", ["Key", "Value"], keys))
    sections = [Section(result.sheet.table(), result.plots) for result in shown.values()]
    sections.append(_inputs(context))
    write_plots(folder, sections[-1].plots)
    page = render_report(run.workdir.name, subtitle, sections, appendix)
    files.write_text(folder / "report.html", page)


def _used_settings(run: Run) -> dict[str, Any]:
    """The settings that played a part in the run, without those that are unset."""
    config, unused = run.config, tuple(unused_keys(run.config))
    if config.data.path or config.data.name == IN_MEMORY:
        unused += ("data.name",)
    if run.preprocessing.takes_features:
        unused += (
            "augment.",
            "data.image_size",
            "data.crop_fraction",
            "data.fit",
            "model.backbone",
        )
    if run.network.fixed_backbone:
        unused += ("train.groups.backbone", "train.groups.filters")
    if not run.network.trains_head_alone:
        unused += ("train.head_penalty",)
    if config.model.standardize:
        unused += ("model.feature_scale", "train.radius_penalty")
    keys = experiment_keys(config).items()
    return {k: x for k, x in keys if not k.startswith(unused) and (x is not None or "clip" in k)}


def _describe(context: Context) -> str:
    test = context.test
    present = [test.class_names[label] for label in np.unique(test.labels)]
    counts = f"{len(test.labels):,} images of {len(present):,} classes ({listed(present)})"
    return printable(f"Testing on {counts}: {test.origin}.")


def _inputs(context: Context) -> Section:
    test, table = context.test, Table("What was read", ["Test data"], [[_describe(context)]])
    if context.run.preprocessing.takes_features:
        return Section(table, {})
    rows = context.sample(len(test.labels), inputs.SHOWN_INPUTS)
    plot = inputs.inputs(test.images[rows], [test.class_names[k] for k in test.labels[rows]])
    return Section(table, {"inputs": plot})
