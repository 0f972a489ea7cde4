"""A run as files that need only JAX: its program, its weights, and a description of its inputs."""

from typing import Any

import jax
import jax.export
import numpy as np
from etils import epath

from hyperjax import console, files, parallel, pytrees
from hyperjax.errors import UserError
from hyperjax.experiment.evaluators.result_files import prepare_folder
from hyperjax.experiment.run import known_images
from hyperjax.experiment.run.inference import bound_method
from hyperjax.experiment.run.run import Run, load

PLATFORMS = ("cpu", "cuda", "tpu")
FILES = ("model.jaxexport", "weights.safetensors", "model.json")


def export(
    workdir: epath.PathLike, folder: epath.PathLike, *, trust_code: bool = False
) -> list[epath.Path]:
    """Write `model.jaxexport`, `weights.safetensors` and `model.json`, and return their paths.

    The program holds the weights. It takes a batch of any size of uint8 images at the input size,
    and returns a dictionary of `embeddings`, and with a head of `logits` and `probabilities`.
    """
    import safetensors.numpy

    run = parallel.together(lambda: load(workdir, trust_code=trust_code))
    for note in run.notes:
        console.say(note)
    program, target = serialised(run), prepare_folder(folder)
    paths = [target / name for name in FILES]
    if parallel.is_leader():
        weights = {k: np.array(x, order="C") for k, x in pytrees.flatten(run.variables).items()}
        files.write_bytes(paths[0], program)
        files.write_bytes(paths[1], safetensors.numpy.save(weights))
        files.write_json(paths[2], _description(run))
    return paths


def serialised(run: Run) -> bytes:
    inputs, variables = run.preprocessing, jax.tree.map(jax.numpy.asarray, run.variables)
    calibrate = known_images.calibration(run, known_images.read(run))

    def model(batch: jax.Array) -> dict[str, jax.Array]:
        extracted = bound_method(run.network, "extract", variables)(
            batch if inputs.takes_features else batch / 255
        )
        # One row at a time, since a head may plan its work by the size of its batch.
        rest = bound_method(run.network, "__call__", variables)
        outputs = jax.tree.map(lambda x: x[:, 0], jax.vmap(rest)(extracted[:, None]))
        results = {"embeddings": outputs.embeddings}
        if (logits := outputs.logits) is not None:
            results |= {"logits": logits, "probabilities": jax.nn.softmax(calibrate(logits))}
        return results

    shape, dtype = _input(run)
    batch = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *shape), dtype)
    # JAX 0.7 does not have this name.
    inconclusive = getattr(jax.errors, "InconclusiveDimensionOperation", Exception)
    try:
        return bytes(jax.export.export(jax.jit(model), platforms=PLATFORMS)(batch).serialize())
    except (TypeError, inconclusive) as error:
        raise UserError(
            "The network cannot be exported for batches of any size. In code of your own, write "
            f"x.shape[0] for len(x), and do not branch on it. JAX says: {error}"
        ) from error


def _input(run: Run) -> tuple[tuple[int, ...], str]:
    inputs = run.preprocessing
    return (inputs.shape[2:], "float32") if inputs.takes_features else (inputs.shape, "uint8")


def _description(run: Run) -> dict[str, Any]:
    inputs, (shape, dtype) = run.preprocessing, _input(run)
    framing = {
        "fit": inputs.fit,
        "crop_fraction": inputs.crop_fraction if inputs.fit == "crop" else 1.0,
        "interpolation": "bicubic",
        "pixel_range": inputs.pixel_range,
        "applied_by_the_model": {"divide_by": 255, "mean": inputs.mean, "std": inputs.std},
    }
    return {
        "class_names": run.class_names if run.network.head else None,
        "preprocessing": {"shape": shape, "dtype": dtype}
        | ({} if inputs.takes_features else framing),
        "curvature": run.curvature,
        "clip_radius": run.network.clip_radius,
        "step": run.step,
        "weights": run.checksum,
        "notes": run.notes,
    }
