"""A work directory in, the results of its tasks and a report out."""

from collections.abc import Mapping, Sequence

import numpy as np
from etils import epath

from hyperjax import console, files, parallel
from hyperjax.config import experiment_keys
from hyperjax.data.sources.examples import listed
from hyperjax.errors import UserError
from hyperjax.evaluation import plots
from hyperjax.evaluation.report import Section, render_report
from hyperjax.evaluation.summaries import summarise, summarise_classes
from hyperjax.evaluation.tables import Table, printable
from hyperjax.experiment.run import Run, load
from hyperjax.experiment.saved import (
    Result,
    prepare_folder,
    read_result,
    write_pictures,
    write_result,
)
from hyperjax.experiment.subject import Settings, Subject
from hyperjax.experiment.tasks import TASKS

CLASSIFICATION_TASKS = ("accuracy", "attacks", "ood", "geometry")
FEWSHOT_TASKS = ("fewshot", "geometry")


def evaluate(
    workdir: epath.PathLike, settings: Settings | None = None, output: epath.PathLike | None = None
) -> dict[str, Result]:
    """Measure a run's newest checkpoint, and write `TASK.json`, `figures/` and `report.html`.

    They go to `output`, by default the run's `eval/`; nothing else in the run is touched.
    A result that either folder holds for the same weights, data and settings is not measured again.
    """
    subject = Subject(parallel.together(lambda: load(workdir)), settings or Settings())
    tasks = _choose_tasks(subject.run, subject.settings.tasks)
    own = subject.run.workdir / "eval"
    folders = [prepare_folder(output or own), own]
    sources = parallel.together(
        lambda: {task: subject.identity | TASKS[task].settings(subject) for task in tasks}
    )
    console.say(" ".join([_describe(subject), *subject.notes]))
    results = {}
    for task in filter(tasks.__contains__, TASKS):
        result = read_result(folders, task, sources[task])
        is_everywhere = all(parallel.from_every_host(result is not None))
        if result is None or not is_everywhere:
            values, pictures = TASKS[task].measure(subject)
            result = Result(values | {"source": sources[task], "notes": subject.notes}, pictures)
        if parallel.is_leader():
            write_result(folders[0], task, result)
        results[task] = result
    if parallel.is_leader():
        _write_report(subject, results, folders[0])
    return {task: results[task] for task in tasks}


def _tasks_for(run: Run) -> Sequence[str]:
    return FEWSHOT_TASKS if run.is_fewshot else CLASSIFICATION_TASKS


def _choose_tasks(run: Run, wanted: Sequence[str] | None) -> Sequence[str]:
    possible = _tasks_for(run)
    if wanted is None:
        return possible
    if not wanted or not set(wanted) <= set(possible):
        kind = "a few-shot run, which has no logits," if run.is_fewshot else "a classification run"
        raise UserError(
            f"The tasks for {kind} are {', '.join(possible)}; not {','.join(wanted)!r}."
        )
    return [task for task in possible if task in wanted]


def _write_report(subject: Subject, results: Mapping[str, Result], folder: epath.Path) -> None:
    """Earlier tasks keep their place in the report while the weights and the data are the same."""
    run, model = subject.run, subject.run.config.model
    found = {
        task: results.get(task) or read_result([folder], task, subject.identity)
        for task in _tasks_for(run)
    }
    shown = {task: result for task, result in found.items() if result is not None}
    weights = f"step {run.step:,}, weights {run.checksum}"
    subtitle = " ".join(
        [f"Backbone {model.backbone}, head {model.head}, {weights}.", *subject.notes]
    )
    if earlier := [task for task in shown if task not in results]:
        subtitle += f" From earlier evaluations, with their own settings: {', '.join(earlier)}."

    keys = [[key, str(value)] for key, value in experiment_keys(run.config).items()]
    appendix = [Table("The run's settings", ["Key", "Value"], keys)]
    if "accuracy" in shown:
        appendix.insert(0, summarise_classes(shown["accuracy"].values))
    sections = [Section(summarise(task, r.values), r.pictures) for task, r in shown.items()]
    sections.append(_inputs(subject))
    write_pictures(folder, sections[-1].pictures)
    page = render_report(run.workdir.name, subtitle, sections, appendix)
    files.write_text(folder / "report.html", page)


def _describe(subject: Subject) -> str:
    test = subject.test
    present = [test.class_names[label] for label in np.unique(test.labels)]
    counts = f"{len(test.labels):,} images of {len(present):,} classes ({listed(present)})"
    return printable(f"Testing on {counts}: {test.origin}.")


def _inputs(subject: Subject) -> Section:
    test = subject.test
    rows = subject.sample(len(test.labels), plots.SHOWN_INPUTS)
    picture = plots.inputs(test.images[rows], [test.class_names[k] for k in test.labels[rows]])
    table = Table("What was read", ["Test data"], [[_describe(subject)]])
    return Section(table, {"inputs": picture})
