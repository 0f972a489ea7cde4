"""The files of a large data set, on a disk or in a bucket, as many hosts and starts share them."""

import contextlib
import errno
import functools
import io
import logging
import os
import random
import shutil
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np
from etils import epath

from hyperjax import files
from hyperjax.cache import cache_dir
from hyperjax.hashing import digest
from hyperjax.threads import MOST_THREADS, in_threads

INDEX_FOLDER = "hyperjax-index"

logger = logging.getLogger(__name__)

# These threads mostly wait for a bucket or a disk, so they may outnumber the cores.
_in_threads = functools.partial(in_threads, threads=MOST_THREADS)


class Shard(NamedTuple):
    """A file, with the size and time that tell it from a later file of the same name."""

    file: str
    size: int
    mtime: int


def describe(paths: Sequence[str]) -> list[Shard]:
    def stat(path: str) -> Shard:
        if files.is_remote(epath.Path(path)):
            found = epath.Path(path).stat()
            return Shard(path, found.length, found.mtime)
        # epath fails on a file whose owner has no name, which is usual in a container.
        return Shard(path, (local := Path(path).stat()).st_size, int(local.st_mtime))

    return _in_threads(stat, paths, "Listing files")


def stored_indexes(shards: Sequence[Shard], key: str) -> list[np.ndarray] | None:
    """The tables that `scan_once` has kept under `key`, if every shard has one."""
    tables = _in_threads(lambda shard: _read_index(shard, key), shards, "Reading labels")
    found = [table for table in tables if table is not None]
    return found if len(found) == len(shards) else None


def scan_once(
    shards: Sequence[Shard], key: str, scan: Callable[[int], np.ndarray]
) -> list[np.ndarray]:
    """`scan` of each shard's number, kept under `key` beside the shard for other hosts and starts.

    Each host goes through the shards in an order of its own, and skips what another has done. So
    hosts that start together share the work, and none ever waits for one that has failed.
    """
    is_read_only = threading.Event()

    def read_or_scan(number: int) -> np.ndarray:
        if (table := _read_index(shards[number], key)) is not None:
            return table
        table, index = scan(number), _index_of(shards[number], key)
        np.savez(content := io.BytesIO(), table=table)
        try:
            if not is_read_only.is_set():
                index.parent.mkdir(exist_ok=True)
                index.write_bytes(content.getvalue())
        except Exception as error:  # each kind of storage refuses in its own way
            logger.info("Cannot keep an index in %s: %s", index.parent, error)
            is_read_only.set()
        return table

    order = random.SystemRandom().sample(range(len(shards)), len(shards))
    tables = dict(zip(order, _in_threads(read_or_scan, order, "Scanning files"), strict=True))
    return [tables[number] for number in range(len(shards))]


def _index_of(shard: Shard, key: str) -> epath.Path:
    path = epath.Path(shard.file)
    return path.parent / INDEX_FOLDER / f"{digest(path.name, shard.size, shard.mtime, key)}.npz"


def _read_index(shard: Shard, key: str) -> np.ndarray | None:
    """None if the index is missing or fails its checksum, as it does while it is being written."""
    with contextlib.suppress(Exception):
        return np.load(io.BytesIO(_index_of(shard, key).read_bytes()))["table"]
    return None


def on_this_machine(shards: Sequence[Shard]) -> list[str]:
    """Where to read each shard. Those in a bucket are copied to the cache, once for each machine.

    Training reads its images in random order, which in a bucket would be a request for each.
    """
    if not files.is_remote(epath.Path(shards[0].file)):
        return [shard.file for shard in shards]
    folder = _copy_of(shards[0]).parent
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock"):
        for partial in folder.glob("*.partial"):  # of a process that was killed
            partial.unlink()
        missing = [shard for shard in shards if not _is_copied(shard)]
        for shard in missing:
            _copy_of(shard).unlink(missing_ok=True)
        _check_room(folder, sum(shard.size for shard in missing))
        _in_threads(_copy, missing, f"Copying to {folder}")
    return [str(_copy_of(shard)) for shard in shards]


def _copy_of(shard: Shard) -> Path:
    source, _, name = shard.file.rpartition("/")
    return cache_dir().absolute() / "buckets" / digest(source) / name


def _is_copied(shard: Shard) -> bool:
    copy = _copy_of(shard)
    return copy.exists() and (copy.stat().st_size, int(copy.stat().st_mtime)) == shard[1:]


def _check_room(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(
            errno.ENOSPC,
            f"A copy of the bucket's data needs {size / 1e9:.3g} GB in {folder}, which has "
            f"{free / 1e9:.3g} GB free. Set XDG_CACHE_HOME to a larger disk, or data.tfds_dir to "
            "a mounted disk that holds the data",
        )


def _copy(shard: Shard) -> None:
    with files.replacing(_copy_of(shard)) as partial:
        epath.Path(shard.file).copy(partial)
        os.utime(partial, (shard.mtime, shard.mtime))
