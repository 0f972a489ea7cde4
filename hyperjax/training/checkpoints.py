"""Checkpoints: Orbax trees of NumPy arrays, which restore on any number of hosts and devices.

`checkpoints/STEP/weights` holds the variables to evaluate, and `checkpoints/STEP/state` all else
that training needs. Each is flat, with keys such as "params.head.p.value".
"""

import uuid

import jax
import numpy as np
import orbax.checkpoint as ocp
from absl import logging
from etils import epath
from jaxtyping import PyTree

from hyperjax.errors import UserError

KEPT = 2


class Writer:
    """Saves in the background. A checkpoint gets its name only once it is whole."""

    def __init__(self, directory: epath.Path, restored_step: int) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        for step in _steps(directory):
            if step > restored_step:  # `restore` passed over it, and its name will be needed
                (directory / str(step)).rename(directory / f"damaged-{step}-{uuid.uuid4().hex[:6]}")
        options = ocp.CheckpointManagerOptions(
            max_to_keep=KEPT,
            create=False,
            cleanup_tmp_directories=True,
            multiprocessing_options=_this_host_alone(),
        )
        self._manager = ocp.CheckpointManager(directory, options=options)

    def save(self, step: int, items: dict[str, PyTree]) -> None:
        arguments = {name: ocp.args.StandardSave(_flatten(tree)) for name, tree in items.items()}
        self._manager.save(step, args=ocp.args.Composite(**arguments), force=True)

    def close(self) -> None:
        """Wait until the last checkpoint is written."""
        self._manager.close()


def restore(
    directory: epath.Path, templates: dict[str, PyTree], newest_only: bool = False
) -> tuple[int, dict[str, PyTree]] | None:
    """The step and the items of the newest whole checkpoint, if any was saved. It only reads."""
    steps = _steps(directory)
    problem = None
    for step in reversed(steps[-1:] if newest_only else steps):
        try:
            return step, _read(directory, step, templates)
        except Exception as error:  # Orbax and TensorStore raise many kinds for a damaged file
            problem = f"{directory / str(step)} cannot be read: {str(error)[:300]}"
            logging.warning("%s", problem)
    if problem is not None:
        raise UserError(f"no checkpoint to use; {problem}")
    return None


def _steps(directory: epath.Path) -> list[int]:
    return sorted(ocp.utils.checkpoint_steps(directory)) if directory.exists() else []


def _read(directory: epath.Path, step: int, templates: dict[str, PyTree]) -> dict[str, PyTree]:
    arguments = {name: ocp.args.StandardRestore(_flatten(tree)) for name, tree in templates.items()}
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=_this_host_alone())
    return {
        name: _unflatten(handler.restore(directory / str(step) / name, args=arguments[name]), tree)
        for name, tree in templates.items()
    }


def _this_host_alone() -> ocp.options.MultiprocessingOptions:
    """Every host holds the whole state, so none has to wait for another."""
    host = jax.process_index()
    return ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})


def _flatten(tree: PyTree) -> dict[str, np.ndarray]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): (
            np.empty(leaf.shape, leaf.dtype)
            if isinstance(leaf, jax.ShapeDtypeStruct)
            else np.asarray(leaf)
        )
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _unflatten(flat: dict[str, np.ndarray], template: PyTree) -> PyTree:
    return jax.tree.unflatten(
        jax.tree.structure(template), [flat[key] for key in _flatten(template)]
    )
