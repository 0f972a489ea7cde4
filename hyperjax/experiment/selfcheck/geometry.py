"""Every device's geometry beside stored results of the textbook formulas in 150-digit arithmetic.

`tests/manifolds/references.py` writes the file.
"""

import functools
import operator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import unflatten_dict
from jaxtyping import Float

from hyperjax import manifolds, parallel
from hyperjax.errors import UserError

REFERENCES = Path(__file__).with_name("geometry.npz")


def read_references() -> dict[str, dict[str, Any]]:
    """By operation: its `arguments` by position, the `exact` results and each case's `target`."""
    with np.load(REFERENCES) as archive:
        return unflatten_dict(dict(archive), sep="/")


def check_geometry() -> str:
    references = read_references()
    arguments = {name: cases["arguments"] for name, cases in references.items()}
    results = jax.device_get(parallel.per_device(_compute)(parallel.replicate(arguments)))
    # As multiples of the target, and infinite for a result that is not a number.
    errors = {
        name: np.nan_to_num(_errors(results[name], cases["exact"]) / cases["target"], nan=np.inf)
        for name, cases in references.items()
    }
    worst = {name: float(each.max()) for name, each in errors.items()}
    parallel.together(functools.partial(_refuse_misses, worst))
    largest = max(parallel.from_every_host(max(worst.values())))
    count = sum(len(cases["exact"]) for cases in references.values())
    return (
        f"{count} cases of {len(references)} operations on every device; the worst error is "
        f"{largest:.0%} of its target"
    )


def _compute(arguments: dict[str, dict[str, jax.Array]]) -> dict[str, jax.Array]:
    return {
        name: jax.vmap(operator.attrgetter(name)(manifolds))(*(given[i] for i in sorted(given)))
        for name, given in arguments.items()
    }


def _errors(
    results: Float[np.ndarray, "devices cases ..."], exact: Float[np.ndarray, "cases ..."]
) -> Float[np.ndarray, "devices cases"]:
    """Relative, except where the exact result is 0."""
    exact = exact.reshape(len(exact), -1)
    size = np.linalg.norm(exact, axis=-1)
    distance = np.linalg.norm(results.reshape(-1, *exact.shape) - exact, axis=-1)
    return distance / np.where(size == 0, 1, size)


def _refuse_misses(worst: dict[str, float]) -> None:
    if misses := [f"{name} ({error:.3g} times)" for name, error in worst.items() if error > 1]:
        raise UserError(f"these errors exceed their targets: {', '.join(misses)}")
