"""The program in ONNX, by jax2onnx.

That converter needs plain mode, which is chosen at import, and it patches JAX and Flax while it
works. So it runs in a child process, which is this file.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

from hyperjax.errors import UserError
from hyperjax.experiment.exporting.program import input_type, program
from hyperjax.experiment.run.run import Run, load

OPSET = 23
_TOLERANCE = 1e-3  # of the largest output


def is_available() -> bool:
    return importlib.util.find_spec("jax2onnx") is not None


def convert_in_child(run: Run) -> bytes:
    # The child finds hyperjax, and any code of the user's, wherever this process did.
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100
    settings = {"HYPERJAX_PLAIN": "1", "JAX_PLATFORMS": "cpu", "PYTHONPATH": path}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        code = f"import sys, {__name__} as child; child.main(*sys.argv[1:])"
        child = subprocess.run(
            [sys.executable, "-P", "-c", code, os.fspath(run.workdir), run.checksum, file],
            env=os.environ | settings,
            capture_output=True,
            text=True,
            check=False,
        )
        if child.returncode:
            cause = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
            raise UserError(f"The other files are written, but model.onnx is not: {cause}")
        return file.read_bytes()


def convert_here(run: Run) -> bytes:
    """In this process, which must be in plain mode."""
    import jax2onnx
    import onnxruntime

    model, (shape, dtype) = program(run), input_type(run)
    sample = np.random.default_rng(0).integers(0, 256, (3, *shape)).astype(dtype)
    expected = jax.jit(model)(sample)
    names = sorted(expected)
    proto = jax2onnx.to_onnx(
        lambda batch: jax.tree.leaves(model(batch)),
        [jax.ShapeDtypeStruct(("batch", *shape), dtype)],
        model_name="hyperjax",
        opset=OPSET,
        input_names=["inputs"],
        output_names=names,
    )
    content = proto.SerializeToString()
    # A converter can fail in silence, above all on code of the user's own.
    found = onnxruntime.InferenceSession(content).run(names, {"inputs": sample})
    for name, values in zip(names, found, strict=True):
        tolerance = _TOLERANCE * max(np.abs(expected[name]).max(), 1)
        if values.shape != expected[name].shape or not np.allclose(
            values, expected[name], 0, tolerance
        ):
            raise ValueError(f"under ONNX Runtime, the converted model gives other {name} than JAX")
    return content


def main(workdir: str, checksum: str, file: str) -> None:
    run = load(workdir, trust_code=True)  # The parent has opened it already.
    if run.checksum != checksum:
        sys.exit("the run has saved new weights meanwhile. Export it once it has finished.")
    try:
        Path(file).write_bytes(convert_here(run))
    except Exception as error:  # The converter raises many kinds, some over many lines.
        sys.exit(f"{type(error).__name__}: {' '.join(str(error).split())[:500]}")
