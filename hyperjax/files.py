"""Writing to a work directory, on a disk or in a bucket, so that a kill leaves no torn file."""

import json
from typing import Any

from etils import epath


def is_remote(path: epath.Path) -> bool:
    return "://" in str(path)


def absolute(path: epath.PathLike) -> epath.Path:
    path = epath.Path(path)
    return path if is_remote(path) else path.expanduser().resolve()


def write_bytes(path: epath.Path, content: bytes) -> None:
    """Replace the whole file at once."""
    if is_remote(path):  # an object appears only when its upload is complete
        path.write_bytes(content)
        return
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def write_text(path: epath.Path, text: str) -> None:
    # A path that is not UTF-8 gets escapes, which JSON reads back as they were.
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: epath.Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
