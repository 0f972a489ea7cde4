"""Fitting the model by L-BFGS, one block of rows at a time."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jaxtyping import Float, Int

from hyperjax.sklearn.model import Block, Model, Weights
from hyperjax.sklearn.parameters import Parameters

_NUMBERS_PER_BLOCK = 2**18  # on a CPU, so that a block stays in the cache
_FEWEST_ROWS = 512  # in a block, unless it would then have over eight times those numbers
_SAMPLE = 4096  # rows that set the first weights and the preconditioner


class Rows(NamedTuple):
    """A user's rows, which are standardised only as they are read."""

    raw: Float[np.ndarray, "n d"]
    mean: Float[np.ndarray, " d"]
    scale: Float[np.ndarray, " d"]

    def standardized(self, rows: Any) -> Float[np.ndarray, "m d"]:
        with np.errstate(over="ignore"):
            centred = self.raw[rows] - self.mean
            centred /= self.scale
        return centred.clip(-1e18, 1e18, out=np.empty(centred.shape, np.float32))

    def blocks(self, outputs: int, *columns: np.ndarray) -> Iterator[list[np.ndarray]]:
        """The rows, and further arrays with an entry for each, padded with zeros to one size."""
        numbers = _NUMBERS_PER_BLOCK * (1 if jax.default_backend() == "cpu" else 16)
        fitting = max(numbers // (len(self.mean) + 4 * outputs), 1)
        size = int(np.clip(fitting, min(_FEWEST_ROWS, 8 * fitting), numbers // 128))
        for start in range(0, len(self.raw), size):
            part = slice(start, start + size)
            arrays = [self.standardized(part), *(column[part] for column in columns)]
            if missing := size - len(arrays[0]):
                arrays = [np.pad(x, [(0, missing)] + [(0, 0)] * (x.ndim - 1)) for x in arrays]
            yield arrays

    def map(self, function: Callable[[np.ndarray], Any], outputs: int) -> np.ndarray:
        results = [np.asarray(function(x)) for (x,) in self.blocks(outputs)]
        return np.concatenate(results)[: len(self.raw)]


@functools.partial(jax.jit, static_argnums=0)
def _embedded(model: Model, x: jax.Array) -> jax.Array:
    return model.embed(x).to_space(model.c)


@functools.partial(jax.jit, static_argnums=0)
def _add_block(model: Model, total: tuple, weights: Weights, block: Block) -> tuple:
    return jax.tree.map(jnp.add, total, jax.value_and_grad(model.loss)(weights, block))


def fit(
    model: Model,
    rows: Rows,
    labels: Int[np.ndarray, " n"],
    class_weights: Float[np.ndarray, " classes"],
    *,
    C: float,
    tol: float,
    max_iter: int,
) -> tuple[Weights, scipy.optimize.OptimizeResult]:
    """Minimise the mean cross-entropy, plus logistic regression's penalty on the linear map."""
    masses = np.bincount(labels) * class_weights
    outputs = 1 if len(masses) == 2 else len(masses)
    penalty = 1 / (C * masses.sum())
    shares = (class_weights / masses.sum()).astype(np.float32)[labels]
    blocks = [
        Block(*jax.device_put([x if model.projects else _embedded(model, x), *rest]))
        for x, *rest in rows.blocks(outputs, labels.astype(np.int32), shares)
    ]
    chosen = np.random.default_rng(0).choice(len(labels), min(len(labels), _SAMPLE), replace=False)
    parameters = Parameters(rows.standardized(chosen), labels[chosen], penalty)
    first = parameters.first(masses, model.width if model.projects else 0)
    leaves, structure = jax.tree.flatten(first)
    ends = np.cumsum([leaf.size for leaf in leaves])[:-1]

    def unpack(flat: np.ndarray) -> Weights:
        parts = zip(np.split(flat, ends), leaves, strict=True)
        return jax.tree.unflatten(structure, (x.reshape(leaf.shape) for x, leaf in parts))

    def pack(weights: Weights) -> np.ndarray:
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(weights)], dtype=float)

    zeros = jax.device_put(jax.tree.map(lambda x: np.zeros_like(x, np.float32), (0, first)))

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, pull_back = parameters.to_weights(unpack(flat))
        total, narrow = zeros, jax.tree.map(lambda x: np.asarray(x, np.float32), weights)
        for block in blocks:
            total = _add_block(model, total, narrow, block)
        loss, gradient = jax.tree.map(lambda x: np.asarray(x, float), total)
        squares, slope = _squares(weights)
        gradient = jax.tree.map(lambda x, y: x + penalty * y, gradient, slope)
        return loss + penalty * squares / 2, pack(pull_back(gradient))

    # A rare class has a small share of the loss and of its gradient, and must converge too.
    tol *= np.sqrt(masses[masses > 0].min() / masses[masses > 0].mean())
    start = pack(first)
    options = {"maxiter": max_iter, "gtol": tol / len(start) ** 0.5, "ftol": tol**2 / 100}
    result = scipy.optimize.minimize(objective, start, method="L-BFGS-B", jac=True, options=options)
    return parameters.to_weights(unpack(result.x))[0], result


def _squares(weights: Weights) -> tuple[float, Weights]:
    """|coef @ projection.T|², and half its gradient."""
    coef, intercept, projection = weights
    of_coef = coef if projection is None else coef @ (projection.T @ projection)
    of_projection = None if projection is None else projection @ (coef.T @ coef)
    return float(np.vdot(coef, of_coef)), Weights(of_coef, 0 * intercept, of_projection)
