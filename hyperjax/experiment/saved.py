"""A folder of evaluation results: `TASK.json`, `figures/` and `report.html`."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from etils import epath

from hyperjax import files, parallel
from hyperjax.errors import UserError
from hyperjax.evaluation.plots import Picture

FORMATS = ("png", "pdf")


class Result(NamedTuple):
    """A task's figures. Its `values["source"]` says which weights, data and settings gave them."""

    values: dict[str, Any]
    pictures: dict[str, Picture]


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
    folders: Iterable[epath.Path], task: str, source: Mapping[str, Any]
) -> Result | None:
    """The first whole result in `folders` that agrees with `source` on every key of it."""
    expected = json.loads(json.dumps(source))
    for folder in folders:
        try:
            values = json.loads((folder / f"{task}.json").read_text())
            if all(values["source"].get(key) == value for key, value in expected.items()):
                pictures = {
                    name: Picture(caption, *(p.read_bytes() for p in _paths(folder, name)))
                    for name, caption in values.pop("figures").items()
                }
                return Result(values, pictures)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            continue  # absent or damaged, so it is measured again
    return None


def write_result(folder: epath.Path, task: str, result: Result) -> None:
    # The old result goes first, so that a kill cannot leave it beside the new pictures.
    (folder / f"{task}.json").unlink(missing_ok=True)
    write_pictures(folder, result.pictures)
    captions = {name: picture.caption for name, picture in result.pictures.items()}
    files.write_json(folder / f"{task}.json", result.values | {"figures": captions})


def write_pictures(folder: epath.Path, pictures: Mapping[str, Picture]) -> None:
    for name, picture in pictures.items():
        for path, kind in zip(_paths(folder, name), FORMATS, strict=True):
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(getattr(picture, kind))


def _paths(folder: epath.Path, name: str) -> list[epath.Path]:
    return [folder / "figures" / f"{epath.Path(name).name}.{kind}" for kind in FORMATS]
