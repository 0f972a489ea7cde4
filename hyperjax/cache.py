"""What hyperjax keeps on disk because it is slow to make. Several processes may use it at once."""

import contextlib
import logging
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hyperjax import files

CACHE_BYTES = 16 * 2**30

logger = logging.getLogger(__name__)


def cache_dir() -> Path:
    """`$XDG_CACHE_HOME/hyperjax`, or `~/.cache/hyperjax`. It is safe to delete between runs."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hyperjax"


def cached(key: str, compute: Callable[[], tuple[np.ndarray, ...]]) -> tuple[np.ndarray, ...]:
    """The arrays that `compute` returns, read from the cache if it holds `key`."""
    if (arrays := read(key)) is None:
        store(key, arrays := compute())
    return arrays


def read(key: str, count: int | None = None) -> tuple[np.ndarray, ...] | None:
    """An entry's arrays, or its first `count`. None if it is missing or fails its checksum."""
    file = _folder() / f"{key}.npz"
    with contextlib.suppress(Exception), file.open("rb") as stream:
        archive = np.load(stream)
        arrays = tuple(archive[f"arr_{index}"] for index in range(count or archive["count"]))
        with contextlib.suppress(OSError):
            file.touch()
        return arrays
    return None


def store(key: str, arrays: tuple[np.ndarray, ...]) -> None:
    try:
        _folder().mkdir(parents=True, exist_ok=True)
        with files.replacing(_folder() / f"{key}.npz") as partial, partial.open("wb") as stream:
            np.savez(stream, *arrays, count=len(arrays))
    except OSError as error:
        logger.warning("Decoded images and features are not cached: %s", error)
    _evict(_folder())


def keys(prefix: str) -> list[str]:
    return sorted(file.stem for file in _folder().glob(f"{prefix}*.npz"))


def _folder() -> Path:
    return cache_dir() / "decoded"


def _evict(folder: Path) -> None:
    """Delete the entries used longest ago, beyond `CACHE_BYTES`."""
    with contextlib.suppress(OSError):  # Another process may be deleting them too.
        total = 0
        for file in sorted(folder.iterdir(), key=lambda file: -file.stat().st_mtime):
            total += file.stat().st_size
            if total > CACHE_BYTES:
                file.unlink()
