"""A cache on disk for decoded images, which processes can share and which survives `kill -9`."""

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
    file = cache_dir() / "decoded" / f"{key}.npz"
    # An entry that is missing or fails its checksum is computed again.
    with contextlib.suppress(Exception), file.open("rb") as stream:
        archive = np.load(stream)
        arrays = tuple(archive[f"arr_{index}"] for index in range(archive["count"]))
        with contextlib.suppress(OSError):
            file.touch()
        return arrays
    arrays = compute()
    try:
        _write(file, arrays)
    except OSError as error:
        logger.warning("Decoded images are not cached: %s", error)
    _evict(file.parent)
    return arrays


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
