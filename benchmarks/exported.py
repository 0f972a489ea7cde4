"""Exported models under ONNX Runtime and JAX: python benchmarks/exported.py WORKDIR [WORKDIR ...]

It needs the extra `onnx`. Each run is exported, and both programs get the same random images.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.export
import numpy as np
import onnxruntime
import timing

from hyperjax.experiment import export, load


def rows(workdir: str, folder: Path) -> Iterator[list[str]]:
    start, run = time.perf_counter(), load(workdir)
    export(workdir, folder)
    exporting = f"{time.perf_counter() - start:.0f} s"
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = timing.cores()
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    program = jax.export.deserialize(bytearray((folder / "model.jaxexport").read_bytes()))
    for count in 1, 32:
        x = np.random.default_rng(0).integers(0, 256, (count, *run.preprocessing.shape), np.uint8)
        works = {
            "onnx": timing.Work(lambda x=x: session.run(None, {"inputs": x})),
            "jax": timing.jax_work(program.call, x),
        }
        pairs = zip(works["onnx"].run(), jax.tree.leaves(works["jax"].run()), strict=True)
        difference = max(np.abs(ours - theirs).max() for ours, theirs in pairs)
        speeds = (timing.figure(count / t) for t in timing.best_seconds(works, 1).values())
        name = f"{run.config.model.backbone}, {x.shape[1]} px"
        yield [name, str(count), *speeds, f"{difference:.0e}", exporting]


def main() -> None:
    timing.print_setting("onnxruntime", "jax2onnx")
    header = "model", "batch", "ONNX Runtime, images/s", "JAX", "largest difference", "exporting"
    with tempfile.TemporaryDirectory() as folder:
        timing.print_table(header, (row for run in sys.argv[1:] for row in rows(run, Path(folder))))


if __name__ == "__main__":
    main()
