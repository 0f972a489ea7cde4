"""The function that every export computes, for a batch of any size."""

from collections.abc import Callable

import jax
import jax.export
import jax.numpy as jnp

from hyperjax.errors import UserError
from hyperjax.evaluation import ood
from hyperjax.experiment.run import known_images
from hyperjax.experiment.run.inference import bound_method, on_pixels
from hyperjax.experiment.run.run import Run
from hyperjax.manifolds._numerics import direction, matmul

PLATFORMS = ("cpu", "cuda", "tpu")


def program(run: Run) -> Callable[[jax.Array], dict[str, jax.Array]]:
    """From the inputs to all that `--predict` gives. The weights are its constants."""
    variables, known = jax.tree.map(jnp.asarray, run.variables), known_images.read(run)
    calibrate = known_images.calibration(run, known)
    directions = jnp.asarray(ood.directions(known.directions)) if known else None

    def model(batch: jax.Array) -> dict[str, jax.Array]:
        logits, features, points = on_pixels(
            bound_method(run.network, "__call__", variables), batch
        )
        results = {"embeddings": points}
        if logits is not None:
            results |= {"logits": logits, "probabilities": jax.nn.softmax(calibrate(logits))}
        if directions is not None:
            if run.preprocessing.takes_features:
                features = bound_method(run.network, "standardize", variables)(features)
            score = matmul(direction(features), directions).max(-1)
            if logits is not None:
                score = ood.combined(score, jax.nn.softmax(logits).max(-1))
            results["outlier_scores"] = -score
        return results

    return model


def input_type(run: Run) -> tuple[tuple[int, ...], str]:
    """The shape and the dtype of one input."""
    inputs = run.preprocessing
    return (inputs.shape[2:], "float32") if inputs.takes_features else (inputs.shape, "uint8")


def serialised(run: Run) -> bytes:
    """The program in JAX's own format."""
    shape, dtype = input_type(run)
    batch = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), *shape), dtype)
    # JAX 0.7 does not have this name.
    inconclusive = getattr(jax.errors, "InconclusiveDimensionOperation", Exception)
    try:
        exported = jax.export.export(jax.jit(program(run)), platforms=PLATFORMS)(batch)
    except (TypeError, inconclusive) as error:
        raise UserError(
            "The network cannot be exported for batches of any size. In code of your own, write "
            f"x.shape[0] for len(x), and do not branch on it. JAX says: {error}"
        ) from error
    return bytes(exported.serialize())
