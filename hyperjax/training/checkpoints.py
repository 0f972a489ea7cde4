"""Checkpoints: Orbax trees of NumPy arrays, which restore on any number of hosts and devices.

`checkpoints/STEP/weights` holds the variables to evaluate, and `checkpoints/STEP/state` all else
that training needs. Each is flat, with keys such as "params.head.p.value". `checksums` has a hash
of each, which is checked wherever it is present.
"""

import json
import re
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np
import orbax.checkpoint as ocp
from absl import logging
from etils import epath
from jaxtyping import PyTree

from hyperjax import files, pytrees
from hyperjax.errors import UserError
from hyperjax.hashing import digest

KEPT = 2
SECONDS_BETWEEN_SAVES = 60
_METADATA_BYTES = 2**20


class Writer:
    """Saves in the background. A checkpoint gets its name only once it is whole."""

    def __init__(self, directory: epath.Path, restored_step: int) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        for step in saved_steps(directory):
            if step > restored_step:  # This one is damaged, and its name will be needed.
                (directory / str(step)).rename(directory / f"damaged-{step}-{uuid.uuid4().hex[:6]}")
        options = ocp.CheckpointManagerOptions(
            max_to_keep=KEPT,
            create=False,
            cleanup_tmp_directories=True,
            enable_async_checkpointing=False,  # `_thread` saves, and first checks for room
            multiprocessing_options=_this_host_alone(),
        )
        self._directory = directory
        self._manager = ocp.CheckpointManager(directory, options=options)
        self._thread = ThreadPoolExecutor(1)
        self._saving: Future | None = None
        self._saved_at = time.monotonic()

    def is_due(self) -> bool:
        """Whether a minute has passed since the last save, and the next would not wait for it."""
        is_idle = self._saving is None or self._saving.done()
        return is_idle and time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES

    def save(self, step: int, items: dict[str, PyTree]) -> None:
        self._wait()
        self._saving = self._thread.submit(self._save, step, items)
        self._saved_at = time.monotonic()

    def close(self) -> None:
        """Wait until the last checkpoint is written."""
        with self._thread:
            self._wait()
        self._manager.close()

    def _wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving is not None:
            saving.result()

    def _save(self, step: int, items: dict[str, PyTree]) -> None:
        arguments: dict = {name: ocp.args.StandardSave(_flatten(t)) for name, t in items.items()}
        checksums = ocp.args.JsonSave({name: checksum(tree) for name, tree in items.items()})
        try:
            if not files.is_remote(self._directory):
                self._check_room(sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(items)))
            self._manager.save(
                step, args=ocp.args.Composite(**arguments, checksums=checksums), force=True
            )
        except Exception as error:  # Orbax and TensorStore raise many kinds
            # What was written in part must not keep the disk full.
            if not files.is_remote(self._directory):
                for partial in self._directory.glob("*tmp*"):
                    partial.rmtree() if partial.is_dir() else partial.unlink()
            is_full = re.search("No space left|quota exceeded|File too large", str(error))
            cause = f"the disk is full ({is_full[0]})" if is_full else str(error).split("\n")[0]
            raise UserError(
                f"cannot save step {step} in {self._directory}: {cause}. Earlier checkpoints are "
                "kept, and the same command continues from the last."
            ) from error

    def _check_room(self, size: int) -> None:
        """Write a trial file, which shows a full disk or a quota without Orbax's tracebacks."""
        trial = self._directory / "room.tmp"
        trial.write_bytes(bytes(size + _METADATA_BYTES))
        trial.unlink()


def checksum(tree: PyTree) -> str:
    return digest(*(part for item in sorted(_flatten(tree).items()) for part in item))


def restore(
    directory: epath.Path, templates: dict[str, PyTree], only_step: int | None = None
) -> tuple[int, dict[str, PyTree]] | None:
    """The step and the items of the newest whole checkpoint, if any was saved.

    An item whose template is None comes back flat. Nothing is written.
    """
    steps = saved_steps(directory)
    problems = []
    for step in reversed(steps) if only_step is None else {only_step} & set(steps):
        try:
            items = _read(directory / str(step), templates)
        except Exception as error:  # Orbax and TensorStore raise many kinds for a damaged file
            cause = str(error).split("\n")[0][:300]
            problems.append(f"{directory / str(step)} cannot be read: {cause}")
            continue
        for problem in problems:
            logging.warning("%s", problem)
        return step, items
    if problems:
        raise UserError(f"no checkpoint to use; {problems[0]}")
    return None


def saved_steps(directory: epath.Path) -> list[int]:
    return sorted(ocp.utils.checkpoint_steps(directory)) if directory.exists() else []


def _read(folder: epath.Path, templates: dict[str, PyTree]) -> dict[str, PyTree]:
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=_this_host_alone())
    has_checksums, items = (folder / "checksums").exists(), {}
    stored = json.loads((folder / "checksums" / "metadata").read_text()) if has_checksums else {}
    for name, template in templates.items():
        empty = {k: np.empty(x.shape, x.dtype) for k, x in handler.metadata(folder / name).items()}
        flat = handler.restore(folder / name, args=ocp.args.StandardRestore(empty))
        if has_checksums and checksum(flat) != stored[name]:
            raise ValueError(f"the checksum of its {name} is wrong")
        for key, leaf in pytrees.flatten(template).items():
            if key not in flat or flat[key].shape != leaf.shape:
                raise ValueError(f"it has no {key} of shape {leaf.shape}")
        items[name] = flat if template is None else pytrees.unflatten(flat, template)
    return items


def _this_host_alone() -> ocp.options.MultiprocessingOptions:
    """Orbax's options for one host. Each holds the whole state, so none waits for another."""
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})


def _flatten(tree: PyTree) -> dict[str, np.ndarray]:
    return {key: np.asarray(leaf) for key, leaf in pytrees.flatten(tree).items()}
