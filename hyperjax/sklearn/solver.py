"""Fitting the model by L-BFGS, one block of rows at a time."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.optimize
from jaxtyping import Float, Int

from hyperjax.sklearn.model import Block, Model, Weights

_NUMBERS_PER_BLOCK = 2**18  # on a CPU, so that a block stays in the cache
_FEWEST_ROWS = 512  # in a block
_SAMPLE = 4096  # rows that set the first weights and the preconditioner
_WIDEST_WHITENED = 1024
_CURVATURE = 0.05  # a typical p (1 - p), by which the loss's Hessian exceeds the rows' covariance

Matrix = Float[np.ndarray, "rows columns"]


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
        size = int(np.clip(numbers // (len(self.mean) + 4 * outputs), _FEWEST_ROWS, numbers // 128))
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
    outputs, penalty = 1 if len(masses) == 2 else len(masses), 1 / (C * masses.sum())
    shares = (class_weights / masses.sum()).astype(np.float32)[labels]
    blocks = [
        Block(*jax.device_put([x if model.projects else _embedded(model, x), *rest]))
        for x, *rest in rows.blocks(outputs, labels.astype(np.int32), shares)
    ]
    chosen = np.random.default_rng(0).choice(len(labels), min(len(labels), _SAMPLE), replace=False)
    sample = rows.standardized(chosen)
    first, to_weights = _parameters(
        sample, labels[chosen], masses, penalty, model.width if model.projects else 0
    )
    leaves, structure = jax.tree.flatten(first)
    ends = np.cumsum([leaf.size for leaf in leaves])[:-1]

    def unpack(flat: np.ndarray) -> tuple[Weights, Callable[[Weights], Weights]]:
        parts = (
            x.reshape(leaf.shape) for x, leaf in zip(np.split(flat, ends), leaves, strict=True)
        )
        return to_weights(jax.tree.unflatten(structure, parts))

    def pack(weights: Weights) -> np.ndarray:
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(weights)], dtype=float)

    zeros = jax.device_put(jax.tree.map(lambda x: np.zeros_like(x, np.float32), (0, first)))

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, pull_back = unpack(flat)
        total, narrow = zeros, jax.tree.map(lambda x: np.asarray(x, np.float32), weights)
        for block in blocks:
            total = _add_block(model, total, narrow, block)
        loss, gradient = jax.tree.map(lambda x: np.asarray(x, float), total)
        squares, slope = _squares(weights)
        gradient = jax.tree.map(lambda x, y: x + penalty * y, gradient, slope)
        return loss + penalty * squares / 2, pack(pull_back(gradient))

    # Changes in the loss below `ftol` are close to the rounding errors of float32.
    options = {"maxiter": max_iter, "gtol": tol / len(pack(first)) ** 0.5, "ftol": 1e-6}
    result = scipy.optimize.minimize(objective, pack(first), (), "L-BFGS-B", True, options=options)
    return unpack(result.x)[0], result


def _squares(weights: Weights) -> tuple[float, Weights]:
    """|coef @ projection.T|², and half its gradient."""
    coef, intercept, projection = weights
    of_coef = coef if projection is None else coef @ (projection.T @ projection)
    of_projection = None if projection is None else projection @ (coef.T @ coef)
    return float(np.vdot(coef, of_coef)), Weights(of_coef, 0 * intercept, of_projection)


def _parameters(
    sample: Matrix, labels: np.ndarray, masses: np.ndarray, penalty: float, components: int
) -> tuple[Weights, Callable[[Weights], tuple[Weights, Callable[[Weights], Weights]]]]:
    """What L-BFGS starts from, and the map from that to weights, with the map of gradients back.

    Its parameters act on whitened rows, where it needs several times fewer steps. They start near
    Fisher's discriminant.
    """
    whiten = _whitening(sample, penalty)
    members = np.equal.outer(np.arange(len(masses)), labels).astype(np.float32)
    means = whiten(
        members @ sample / np.maximum(members.sum(1, keepdims=True), 1), transposed=False
    )
    priors = np.log(np.maximum(masses / masses.sum(), 1e-12))
    if len(masses) == 2:
        means, priors = np.diff(means, axis=0), np.diff(priors)
    priors *= _CURVATURE**0.5

    def balanced(x: Weights) -> Weights:
        """Scale the intercepts as whitening does the rest, and centre both over the classes.

        A shift that all classes share changes the loss so little that L-BFGS would crawl along it.
        """
        coef, intercept = (part - part.mean(0) if len(part) > 1 else part for part in x[:2])
        return Weights(coef, intercept / _CURVATURE**0.5, x.projection)

    def plain(x: Weights) -> tuple[Weights, Callable[[Weights], Weights]]:
        weights = balanced(x._replace(coef=whiten(x.coef, transposed=True)))
        return weights, lambda g: balanced(g._replace(coef=whiten(g.coef, transposed=False)))

    def with_projection(x: Weights) -> tuple[Weights, Callable[[Weights], Weights]]:
        """The projection is scaled to give columns of mean variance 1, so the ball stays filled."""
        assert x.projection is not None
        free = whiten(x.projection.T, transposed=True).T
        projected = sample @ np.float32(free)
        scale = float(np.sqrt(np.mean(projected**2))) or 1.0

        def pull_back(g: Weights) -> Weights:
            of_scale = sample.T @ projected / (projected.size * scale)
            slope = (g.projection - np.vdot(g.projection, free) / scale * of_scale) / scale
            return balanced(g._replace(projection=whiten(slope.T, transposed=False).T))

        return balanced(x._replace(projection=free / scale)), pull_back

    if not components:
        return Weights(_CURVATURE * means, priors, None), plain
    # The random rows supply directions where the classes have fewer than are asked for.
    spare = 1e-3 * np.random.default_rng(0).standard_normal((components, means.shape[1]))
    axes = scipy.linalg.svd(np.vstack([means, spare]), full_matrices=False)[2][:components].T
    return Weights(_CURVATURE**0.5 * means @ axes, priors, axes), with_projection


def _whitening(sample: Matrix, penalty: float) -> Callable[..., Matrix]:
    """x ↦ x L⁻ᵀ, or with `transposed` x L⁻¹, where L Lᵀ is near the loss's Hessian."""
    count, width = sample.shape
    if width > _WIDEST_WHITENED:
        return lambda x, transposed: x / (_CURVATURE + penalty) ** 0.5
    # Where the classes nearly separate, the loss flattens and the penalty counts for more. The
    # second term covers directions that the sample misses.
    ridge = 20 * penalty + _CURVATURE * width / count / 100
    hessian = _CURVATURE / count * np.float64(sample.T @ sample) + ridge * np.eye(width)
    factor = scipy.linalg.cholesky(hessian, lower=True)
    return lambda x, transposed: (
        scipy.linalg.solve_triangular(factor, x.T, int(transposed), True, check_finite=False).T
    )
