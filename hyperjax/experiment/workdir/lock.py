"""Keeping two experiments, and two running commands, out of one work directory."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import filelock
from etils import epath

from hyperjax import files, parallel
from hyperjax.errors import UserError
from hyperjax.experiment.workdir.manifest import Manifest
from hyperjax.experiment.workdir.record import Record, read_record
from hyperjax.hashing import digest

# Hosts that differed in these would wait for each other at different steps.
_CADENCE = ("checkpoint_every", "validate_every", "steps_per_dispatch")
_LENGTH = {"train.steps", "train.epochs"}


def default_path(stem: str, record: Record) -> epath.Path:
    """`STEM-HASH`, or the directory of that form which already holds this experiment.

    Another release may have given it another hash, since a new key changes all of them.
    """
    path = epath.Path(f"{stem}-{record.digest()[:8]}")
    if path.exists() or not path.parent.exists():
        return path
    form = re.compile(re.escape(path.name[:-8]) + "[0-9a-f]{8}")
    for other in sorted(each for each in path.parent.iterdir() if form.fullmatch(each.name)):
        with contextlib.suppress(UserError):
            if read_record(other).identity() == record.identity():
                return other
    return path


def check_same_experiment(workdir: epath.Path, record: Record) -> None:
    """Refuse a directory that holds any run but this one."""
    if not (workdir / "config.json").exists():
        for name in ("checkpoints", "metrics.jsonl", "paths.jsonl", "results.json"):
            if (workdir / name).exists():
                raise UserError(f"{workdir} holds {name} but no config.json: choose another")
        return
    if differences := _differences(read_record(workdir).identity(), record.identity()):
        lines = [f"{workdir} holds a different experiment; choose another --workdir."]
        if _LENGTH & differences.keys():
            lines.append(
                f"To train its weights further there, add --config.model.init_from={workdir}"
            )
        raise UserError("\n".join([*lines, *differences.values()]))


def check_hosts_agree(record: Record, manifest: Manifest) -> None:
    cadence = {key: record.config.train[key] for key in _CADENCE}
    mine = record.identity() | cadence | {"images": digest(manifest.splits["train"].checksums)}
    leaders, *others = parallel.from_every_host(mine)
    for host, theirs in enumerate(others, 1):
        if differences := _differences(theirs, leaders):
            lines = [f"host {host} runs a different experiment from host 0.", *differences.values()]
            raise UserError("\n".join(lines))


def check_shared(workdir: epath.Path) -> None:
    if hosts := parallel.hosts_without(workdir):
        raise UserError(
            f"host {hosts[0]} does not share host 0's work directory: "
            "use a gs:// path, or a file system that all hosts mount"
        )


@contextlib.contextmanager
def claim(workdir: epath.Path, record: Record, manifest: Manifest) -> Iterator[None]:
    """Make `workdir` and keep other runs out, once all hosts agree on the run and share it."""
    check_hosts_agree(record, manifest)
    with contextlib.ExitStack() as held:

        def create() -> None:
            workdir.mkdir(parents=True, exist_ok=True)
            if not files.is_remote(workdir):
                _lock(workdir, held)
            check_same_experiment(workdir, record)  # Another run may have begun meanwhile.

        parallel.on_leader(create)
        check_shared(workdir)
        yield


def _lock(workdir: epath.Path, held: contextlib.ExitStack) -> None:
    # Only the system's own lock will do, since a marker file would outlive `kill -9`.
    lock = filelock.FileLock(workdir / ".lock", blocking=False, preserve_lock_file=True)
    try:
        held.enter_context(lock)
    except filelock.Timeout:
        raise UserError(f"another run is training in {workdir} now") from None
    except (OSError, NotImplementedError):  # Some network file systems have no locks.
        pass


def _differences(there: dict[str, Any], here: dict[str, Any]) -> dict[str, str]:
    return {
        key: f"  {key}: {there.get(key)!r} there, {here.get(key)!r} here"
        for key in sorted(there.keys() | here.keys())
        if there.get(key) != here.get(key)
    }
