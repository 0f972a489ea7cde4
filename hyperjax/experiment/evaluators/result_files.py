"""A folder of evaluation results: `TASK.json`, `figures/` and `report.html`."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from etils import epath

from hyperjax import files, parallel
from hyperjax.errors import UserError
from hyperjax.experiment.evaluators.evaluator import Evaluator, Result
from hyperjax.report.canvas import Plot

FORMATS = ("png", "pdf")


def prepare_folder(path: epath.PathLike) -> epath.Path:
    """Make an output folder and try it out, before any time is spent on what will go there."""
    folder = files.absolute(path)

    def create() -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / ".writable").write_text("")
            (folder / ".writable").unlink(missing_ok=True)
        except OSError as error:
            raise UserError(f"Cannot write to {folder}: {error}. Choose an --output.") from None

    parallel.on_leader(create)
    return folder


def read_result(
    folders: Iterable[epath.Path], evaluator: Evaluator, source: Mapping[str, Any]
) -> Result | None:
    """The first whole result in `folders` that agrees with `source` on every key of it."""
    expected = json.loads(json.dumps(source))
    for folder in folders:
        try:
            values = json.loads((folder / f"{evaluator.name}.json").read_text())
            if all(values["source"].get(key) == value for key, value in expected.items()):
                plots = {
                    name: Plot(caption, *(p.read_bytes() for p in _paths(folder, name)))
                    for name, caption in values.pop("figures").items()
                }
                return Result(values, plots, evaluator)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            continue  # A result that is absent or damaged is measured again.
    return None


def write_result(folder: epath.Path, result: Result) -> None:
    path = folder / f"{result.evaluator.name}.json"
    # The old result goes first, so that a kill cannot leave it beside the new plots.
    path.unlink(missing_ok=True)
    write_plots(folder, result.plots)
    captions = {name: plot.caption for name, plot in result.plots.items()}
    files.write_json(path, result.values | {"figures": captions})


def write_plots(folder: epath.Path, plots: Mapping[str, Plot]) -> None:
    for name, plot in plots.items():
        for path, kind in zip(_paths(folder, name), FORMATS, strict=True):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(getattr(plot, kind))


def _paths(folder: epath.Path, name: str) -> list[epath.Path]:
    return [folder / "figures" / f"{epath.Path(name).name}.{kind}" for kind in FORMATS]
