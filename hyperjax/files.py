"""Writing to a work directory, on a disk or in a bucket, so that a kill leaves no torn file."""

import json
from typing import Any

from etils import epath


def is_remote(path: epath.Path) -> bool:
    return "://" in str(path)


def absolute(path: epath.PathLike) -> epath.Path:
    path = epath.Path(path)
    return path if is_remote(path) else path.expanduser().resolve()


def write_text(path: epath.Path, text: str) -> None:
    """Replace the whole file at once."""
    if is_remote(path):  # an object appears only when its upload is complete
        path.write_text(text)
        return
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text)
    partial.replace(path)


def write_json(path: epath.Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
