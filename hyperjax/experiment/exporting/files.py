"""Writing an export's folder."""

import dataclasses
from typing import Any

import jax
import numpy as np
from etils import epath

from hyperjax import console, files, parallel, pytrees
from hyperjax.evaluation import ood
from hyperjax.experiment.evaluators.result_files import prepare_folder
from hyperjax.experiment.exporting import to_onnx
from hyperjax.experiment.exporting.program import input_type, serialised
from hyperjax.experiment.prediction import KNOWN_SHARE
from hyperjax.experiment.run import known_images
from hyperjax.experiment.run.run import Run, load

_PATHS = ("pretrained", "init_from")  # The weights replace them, and they may name private folders.


def export(
    workdir: epath.PathLike, folder: epath.PathLike, *, trust_code: bool = False
) -> list[epath.Path]:
    """Write `model.jaxexport`, `weights.safetensors` and `model.json`, and return their paths.

    With the extra `onnx` it also writes `model.onnx`. Each program holds the weights, and takes a
    batch of any size of uint8 images at the input size. It returns `embeddings`; with a head,
    `logits` and `probabilities`; and for a finished run, `outlier_scores`.
    """
    import safetensors.numpy

    run = parallel.together(lambda: load(workdir, trust_code=trust_code))
    for note in run.notes:
        console.say(note)
    program, description, target = serialised(run), _description(run), prepare_folder(folder)
    names = ["model.jaxexport", "weights.safetensors", "model.json"]
    paths, onnx = [target / name for name in names], target / "model.onnx"

    def write() -> None:
        weights = {k: np.array(x, order="C") for k, x in pytrees.flatten(run.variables).items()}
        onnx.unlink(missing_ok=True)  # That of an earlier export would pass for this one's.
        files.write_bytes(paths[0], program)
        files.write_bytes(paths[1], safetensors.numpy.save(weights))
        files.write_json(paths[2], description)
        if to_onnx.is_available():
            files.write_bytes(onnx, to_onnx.convert_in_child(run))

    parallel.on_leader(write)
    return [*paths, onnx] if to_onnx.is_available() else paths


def _description(run: Run) -> dict[str, Any]:
    inputs, (shape, dtype), known = run.preprocessing, input_type(run), known_images.read(run)
    framing = {
        "fit": inputs.fit,
        "crop_fraction": inputs.crop_fraction if inputs.fit == "crop" else 1.0,
        "interpolation": "bicubic",
        "pixel_range": inputs.pixel_range,
        "applied_by_the_model": {"divide_by": 255, "mean": inputs.mean, "std": inputs.std},
    }
    held_out = (
        known.held_out.get("combined" if run.network.head else "nearest", ()) if known else ()
    )
    lowest = ood.threshold(np.asarray(held_out), KNOWN_SHARE)
    return {
        "class_names": run.class_names if run.network.head else None,
        "preprocessing": {"shape": shape, "dtype": dtype}
        | ({} if inputs.takes_features else framing),
        "curvature": run.curvature,
        "clip_radius": run.network.clip_radius,
        "feature_norm": run.network.norm,
        "model": {key: x for key, x in run.config.model.to_dict().items() if key not in _PATHS},
        "calibration": dataclasses.asdict(known_images.calibration(run, known)),
        "outlier_threshold": None if lowest is None else float(np.float32(-lowest)),
        "step": run.step,
        "weights": run.checksum,
        "jax_version": jax.__version__,
        "notes": run.notes,
    }
