"""A checkpoint that the leader writes in the work directory, and every host restores."""

import contextlib
import time
import uuid
from pathlib import Path

import numpy as np
from etils import epath

from hyperjax import files, parallel
from hyperjax.errors import UserError
from hyperjax.experiment.workdir.lock import check_shared
from hyperjax.training import checkpoints

_LENGTH = 2**21


def check_checkpoint(workdir: epath.Path) -> str:
    """It uses a folder of its own, which it removes, so a run in `workdir` may go on meanwhile."""
    trial = workdir / f".check-{parallel.from_every_host(uuid.uuid4().hex)[0]}"
    weights = np.random.RandomState(0).random_sample(_LENGTH).astype(np.float32)
    items = {"weights": {"random": weights}}

    def save() -> None:
        with contextlib.closing(checkpoints.Writer(trial, restored_step=0)) as writer:
            writer.save(1, items)

    def restore() -> None:
        restored = checkpoints.restore(trial, items)
        if restored is None or not np.array_equal(restored[1]["weights"]["random"], weights):
            raise UserError(f"the checkpoint that host 0 wrote in {trial} did not come back")

    def clean_up() -> None:
        if trial.exists():
            trial.rmtree()
        if is_new and not files.is_remote(workdir):
            with contextlib.suppress(OSError):  # a run has begun in it
                Path(workdir).rmdir()

    is_new = not parallel.together(workdir.exists)
    try:
        check_shared(workdir)
        began = time.perf_counter()
        parallel.on_leader(save)
        saved = time.perf_counter()
        parallel.together(restore)
        restored = time.perf_counter()
    finally:
        if parallel.is_leader():
            clean_up()
    return (
        f"wrote {weights.nbytes / 1e6:.0f} MB in {workdir} in {saved - began:.1f} s, and every "
        f"host restored it in {restored - saved:.1f} s"
    )
