"""Files on a disk or in a bucket, written so that a killed process leaves none half written."""

import contextlib
import io
import json
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from etils import epath

from hyperjax.errors import UserError


def is_remote(path: epath.Path) -> bool:
    return "://" in str(path)


def absolute(path: epath.PathLike) -> epath.Path:
    path = epath.Path(path)
    return path if is_remote(path) else path.expanduser().resolve()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file to write, which takes the place of `path` once it is whole."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def writing(path: epath.Path) -> Iterator[BinaryIO]:
    """A stream whose content replaces the whole file at once."""
    if is_remote(path):  # An object appears only when its upload is complete.
        yield (content := io.BytesIO())
        path.write_bytes(content.getvalue())
    else:
        with replacing(Path(path)) as partial, partial.open("wb") as stream:
            yield stream


def write_bytes(path: epath.Path, content: bytes) -> None:
    with writing(path) as stream:
        stream.write(content)


def write_arrays(path: epath.Path, **arrays: Any) -> None:
    with writing(path) as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def read_arrays(path: epath.Path) -> dict[str, np.ndarray]:
    """The arrays in an `.npz` file that `write_arrays` wrote."""
    try:
        return dict(np.load(io.BytesIO(path.read_bytes())))
    except Exception as error:  # Storage, zipfile and NumPy raise many kinds for a damaged file.
        raise UserError(f"{path} is missing or damaged: {error}") from None


def write_text(path: epath.Path, text: str) -> None:
    # A path that is not UTF-8 gets escapes, which JSON reads back as they were.
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: epath.Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")
