"""A cache on disk for decoded images and features. Processes can share it, even with `kill -9`."""

import contextlib
import logging
import uuid
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hyperjax.cache import cache_dir

CACHE_BYTES = 16 * 2**30

logger = logging.getLogger(__name__)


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
        _write(_folder() / f"{key}.npz", arrays)
    except OSError as error:
        logger.warning("Decoded images and features are not cached: %s", error)
    _evict(_folder())


def keys(prefix: str) -> list[str]:
    return sorted(file.stem for file in _folder().glob(f"{prefix}*.npz"))


def _folder() -> Path:
    return cache_dir() / "decoded"


def _write(file: Path, arrays: tuple[np.ndarray, ...]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f"partial-{uuid.uuid4().hex}.npz")
    try:
        np.savez(partial, *arrays, count=len(arrays))
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _evict(folder: Path) -> None:
    """Delete the entries used longest ago, beyond `CACHE_BYTES`."""
    with contextlib.suppress(OSError):  # Another process is doing the same.
        total = 0
        for file in sorted(folder.glob("*.npz"), key=lambda file: -file.stat().st_mtime):
            total += file.stat().st_size
            if total > CACHE_BYTES:
                file.unlink()
