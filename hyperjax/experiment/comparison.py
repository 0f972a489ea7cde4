"""Runs side by side. Those that differ only in their seed form a group, and are averaged."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from hyperjax import console, files, parallel
from hyperjax.errors import UserError
from hyperjax.evaluation import plots
from hyperjax.evaluation.report import Section, render_report
from hyperjax.evaluation.summaries import summarise_groups
from hyperjax.evaluation.tables import Table, mean_and_spread, percent, printable, to_markdown
from hyperjax.experiment.results import evaluate
from hyperjax.experiment.saved import Result, prepare_folder, write_pictures
from hyperjax.experiment.subject import Settings
from hyperjax.experiment.workdir import read_record, read_results

DEFAULT_OUTPUT = "runs/comparison"
MEASURES = {"validation_accuracy": "Validation accuracy", "test_accuracy": "Test accuracy"}

Keys = Mapping[str, Any]


class Member(NamedTuple):
    workdir: epath.Path
    seed: int
    scores: dict[str, Any]  # its results.json, if it has finished
    tasks: dict[str, Result]


class Group(NamedTuple):
    keys: Keys  # only those in which groups differ
    members: list[Member]  # one for each seed
    repeats: list[Member]  # further runs of those seeds, which would shrink the spread

    def scores(self, measure: str) -> list[float]:
        return [m.scores[measure] for m in self.members if m.scores.get(measure) is not None]


def compare(
    workdirs: Sequence[epath.PathLike],
    output: epath.PathLike | None = None,
    settings: Settings | None = None,
) -> list[Table]:
    """Write `comparison.json`, `comparison.md`, `figures/` and `report.html`; return the tables.

    Without `settings` it compares accuracy, from `config.json` and `results.json` alone. With
    them it first evaluates each run: into `output/runs/NAME`, or its own `eval/` if there is no
    `output`.
    """
    paths = list(dict.fromkeys(map(files.absolute, workdirs)))
    if not paths:
        raise UserError("There are no runs to compare.")
    runs = parallel.together(lambda: [_read_run(path, settings is None) for path in paths])
    folder = prepare_folder(output or DEFAULT_OUTPUT)
    if settings is not None:
        for (_, member), name in zip(runs, _folder_names(paths), strict=True):
            console.say(f"Evaluating {printable(name)}")
            own = folder / "runs" / name if output else None
            member.tasks.update(evaluate(member.workdir, settings, own))

    groups = _group(runs)
    named = dict(zip(_labels([group.keys for group in groups]), groups, strict=True))
    sections = [Section(_overview(groups), dict(_curves(groups))), *_task_sections(named)]
    if parallel.is_leader():
        _write(folder, groups, sections)
    return [section.table for section in sections]


def _read_run(workdir: epath.Path, must_be_finished: bool) -> tuple[Keys, Member]:
    keys = read_record(workdir).identity()
    scores = read_results(workdir)
    if must_be_finished and scores is None:
        raise UserError(f"{workdir} has not finished: it has no results.json.")
    return keys, Member(workdir, keys.pop("seed"), scores or {}, {})


def _folder_names(paths: Sequence[epath.Path]) -> list[str]:
    names = [path.name for path in paths]
    is_unique = len(set(names)) == len(names)
    return names if is_unique else [f"{i}-{name}" for i, name in enumerate(names, 1)]


def _group(runs: Sequence[tuple[Keys, Member]]) -> list[Group]:
    names = dict.fromkeys(name for keys, _ in runs for name in keys)
    differing = [name for name in names if len({keys.get(name) for keys, _ in runs}) > 1]
    # The head and the rest of the model come first: they say best what a group is.
    differing.sort(key=lambda name: (name != "model.head", not name.startswith("model.")))
    groups: dict[tuple, Group] = {}
    for keys, member in sorted(runs, key=lambda run: not run[1].scores):  # finished ones first
        own = {name: keys.get(name) for name in differing}
        group = groups.setdefault(tuple(own.values()), Group(own, [], []))
        is_repeat = any(member.seed == other.seed for other in group.members)
        (group.repeats if is_repeat else group.members).append(member)
    return list(groups.values())


def _labels(settings: Sequence[Keys]) -> list[str]:
    """Short names for legends and rows: a key that tells no more of them apart is left out."""

    def variety(names: Sequence[str]) -> int:
        return len({tuple(keys[name] for name in names) for keys in settings})

    needed = list(settings[0])
    for name in needed[::-1]:
        if variety(rest := [other for other in needed if other != name]) == variety(needed):
            needed = rest
    return [
        ", ".join(f"{name.removeprefix('model.')}={keys[name]}" for name in needed) or "all"
        for keys in settings
    ]


def _overview(groups: Sequence[Group]) -> Table:
    measures = [measure for measure in MEASURES if any(g.scores(measure) for g in groups)]
    rows = [
        [
            *map(str, group.keys.values()),
            ", ".join(str(member.seed) for member in group.members),
            *(percent(**mean_and_spread(group.scores(measure))) for measure in measures),
        ]
        for group in groups
    ]
    labels = [*groups[0].keys, "Seeds"]
    note = "± is the standard deviation over seeds. The runs agree on every key that is not shown."
    if unfinished := sum(not member.scores for group in groups for member in group.members):
        note += f" Unfinished runs, which count only in the other tables: {unfinished}."
    if repeats := [member.workdir.name for group in groups for member in group.repeats]:
        note += f" Not counted, because another run has the same seed: {', '.join(repeats)}."
    columns = [*labels, *(MEASURES[measure] for measure in measures)]
    return Table("Accuracy at the end of training (%)", columns, rows, note, len(labels))


def _curves(groups: Sequence[Group]) -> Iterator[tuple[str, plots.Picture]]:
    """Accuracy against each numeric key, with a line for each setting of the other keys."""
    for key in groups[0].keys:
        if not all(type(group.keys[key]) in (int, float, type(None)) for group in groups):
            continue
        labels = _labels([{k: v for k, v in g.keys.items() if k != key} for g in groups])
        for measure, title in MEASURES.items():
            series: dict[str, dict] = {}
            for label, group in zip(labels, groups, strict=True):
                if scores := group.scores(measure):
                    series.setdefault(label, {})[group.keys[key]] = scores
            if any(len(points.keys() - {None}) > 1 for points in series.values()):
                yield f"{measure}_by_{key}", plots.accuracy_against(key, title, series)


def _task_sections(groups: Mapping[str, Group]) -> Iterator[Section]:
    members = [member for group in groups.values() for member in group.members]
    for task in dict.fromkeys(task for member in members for task in member.tasks):
        results = {
            name: found
            for name, group in groups.items()
            if (found := [m.tasks[task] for m in group.members if task in m.tasks])
        }
        values = {name: [result.values for result in found] for name, found in results.items()}
        pictures = {}
        if task == "attacks":
            pictures["attacks"] = plots.attack_comparison(values)
        if task == "geometry":
            for i, (name, (first, *_)) in enumerate(results.items(), 1):
                disk = first.pictures["disk"]
                pictures[f"disk_{i}"] = disk._replace(caption=f"{name}. {disk.caption}")
        yield Section(summarise_groups(task, values), pictures)


def _write(folder: epath.Path, groups: Sequence[Group], sections: Sequence[Section]) -> None:
    for section in sections:
        write_pictures(folder, section.pictures)
    summary = [
        {
            "keys": group.keys,
            **{m: mean_and_spread(group.scores(m)) for m in MEASURES if group.scores(m)},
            "runs": [
                {"workdir": printable(str(m.workdir)), "seed": m.seed, "results": m.scores}
                | {task: result.values for task, result in m.tasks.items()}
                for m in group.members
            ],
        }
        for group in groups
    ]
    files.write_json(folder / "comparison.json", {"groups": summary})
    markdown = "\n\n".join(to_markdown(section.table) for section in sections)
    files.write_text(folder / "comparison.md", markdown + "\n")
    names = [member.workdir.name for group in groups for member in group.members]
    page = render_report("Comparison of runs", ", ".join(names), sections)
    files.write_text(folder / "report.html", page)
