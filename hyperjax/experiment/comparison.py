"""Several work directories in, their tables side by side out."""

from collections.abc import Iterator, Mapping, Sequence

from etils import epath

from hyperjax import console, files, parallel
from hyperjax.errors import UserError
from hyperjax.evaluation.spread import mean_and_spread
from hyperjax.experiment.evaluation import evaluate
from hyperjax.experiment.evaluators.evaluator import Result
from hyperjax.experiment.evaluators.result_files import prepare_folder, write_plots
from hyperjax.experiment.evaluators.settings import Settings
from hyperjax.experiment.workdir.record import read_record
from hyperjax.experiment.workdir.results import caveats, read_results, scores_in
from hyperjax.report import comparison
from hyperjax.report.comparison import Group, Member
from hyperjax.report.page import Section, render_report
from hyperjax.report.sheets import side_by_side
from hyperjax.report.tables import Table, printable, to_latex, to_markdown

DEFAULT_OUTPUT = "runs/comparison"

Evaluated = Mapping[str, Mapping[str, Result]]  # by run, and by evaluator


def compare(
    workdirs: Sequence[epath.PathLike],
    output: epath.PathLike | None = None,
    settings: Settings | None = None,
) -> list[Table]:
    """Write `comparison.json`, `.md` and `.tex`, `figures/` and `report.html`; return the tables.

    Without `settings` it compares the final scores, from `config.json` and `results.json` alone.
    With them it first evaluates each run: into `output/runs/NAME`, or its own `eval/` if there is
    no `output`.
    """
    paths = _by_name(list(dict.fromkeys(map(files.absolute, workdirs))))
    if not paths:
        raise UserError("There are no runs to compare.")
    runs = parallel.together(lambda: [_read(*each, settings is None) for each in paths.items()])
    folder, evaluated = prepare_folder(output or DEFAULT_OUTPUT), {}
    for name, path in paths.items() if settings else ():
        console.say(f"Evaluating {printable(name)}")
        evaluated[name] = evaluate(path, settings, folder / "runs" / name if output else None)

    groups = comparison.group(runs)
    sections = [
        Section(_with_caveats(comparison.overview(groups), paths), dict(comparison.curves(groups))),
        *_evaluations(groups, evaluated),
        *(Section(table, {}) for table in comparison.differences(groups)),
    ]
    tables = [section.table for section in sections]
    if parallel.is_leader():
        for section in sections:
            write_plots(folder, section.plots)
        summaries = [_summary(group, paths, evaluated) for group in groups]
        files.write_json(folder / "comparison.json", {"groups": summaries})
        for suffix, convert in ("md", to_markdown), ("tex", to_latex):
            files.write_text(
                folder / f"comparison.{suffix}", "\n\n".join(map(convert, tables)) + "\n"
            )
        page = render_report("Comparison of runs", ", ".join(paths), sections)
        files.write_text(folder / "report.html", page)
    return tables


def _with_caveats(table: Table, paths: Mapping[str, epath.Path]) -> Table:
    found = {name: caveats(read_results(path) or {}) for name, path in paths.items()}
    notes = [f"{printable(name)}: {note}" for name, each in found.items() for note in each]
    return table._replace(note=" ".join([table.note, *notes]).strip())


def _by_name(paths: Sequence[epath.Path]) -> dict[str, epath.Path]:
    is_unique = len({path.name for path in paths}) == len(paths)
    return {p.name if is_unique else f"{i}-{p.name}": p for i, p in enumerate(paths, 1)}


def _read(name: str, workdir: epath.Path, must_be_finished: bool) -> Member:
    record, results = read_record(workdir), read_results(workdir)
    if must_be_finished and results is None:
        raise UserError(f"{workdir} has not finished: it has no results.json.")
    keys = record.identity()
    return Member(
        name,
        record.config.variant,
        keys.pop("seed"),
        keys,
        scores_in(results or {}),
        results is not None,
    )


def _evaluations(groups: Sequence[Group], evaluated: Evaluated) -> Iterator[Section]:
    by_evaluator: dict[str, dict[str, list[Result]]] = {}
    for label, group in zip(comparison.names(groups), groups, strict=True):
        for member in group.members:
            for name, result in evaluated.get(member.name, {}).items():
                by_evaluator.setdefault(name, {}).setdefault(label, []).append(result)
    for results in by_evaluator.values():
        sheets = {label: [each.sheet for each in found] for label, found in results.items()}
        evaluator = next(iter(results.values()))[0].evaluator
        yield Section(side_by_side(sheets), evaluator.compare(results))


def _summary(group: Group, paths: Mapping[str, epath.Path], evaluated: Evaluated) -> dict:
    runs = [
        {"workdir": printable(str(paths[run.name])), "seed": run.seed}
        | {"results": read_results(paths[run.name]) or {}}
        | {name: result.values for name, result in evaluated.get(run.name, {}).items()}
        for run in group.members
    ]
    scores = {name: mean_and_spread(group.scores(name)) for name in comparison.measures([group])}
    return {"variant": group.members[0].variant, "keys": group.keys, **scores, "runs": runs}
