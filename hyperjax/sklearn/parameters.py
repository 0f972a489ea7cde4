"""The parameters that L-BFGS moves. They act on whitened rows, where it needs far fewer steps."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from jaxtyping import Float, Int

from hyperjax.sklearn.model import Weights

_WIDEST_WHITENED = 1024
_STIFFNESS = 0.05  # a typical p (1 - p): the loss's Hessian is about this times the covariance

Matrix = Float[np.ndarray, "rows columns"]


class Parameters:
    """The map from them to `Weights`, which a sample of the standardised rows sets."""

    def __init__(self, sample: Matrix, labels: Int[np.ndarray, " rows"], penalty: float) -> None:
        self._sample, self._labels = sample, labels
        self._whiten = _whitening(sample, penalty)
        # A rare class lies far out. If rows counted equally in the scale, it would be clipped.
        counts = np.bincount(labels)
        self._shares = (1 / counts[labels, None] / np.count_nonzero(counts)).astype(np.float32)

    def first(self, masses: Float[np.ndarray, " classes"], components: int) -> Weights:
        """Near Fisher's discriminant, with a projection unless `components` is 0."""
        members = np.equal.outer(np.arange(len(masses)), self._labels).astype(np.float32)
        counts = np.maximum(members.sum(1, keepdims=True), 1)
        means = self._whiten(members @ self._sample / counts, transposed=False)
        priors = _STIFFNESS**0.5 * np.log(np.maximum(masses / masses.sum(), 1e-12))
        if len(masses) == 2:
            means, priors = np.diff(means, axis=0), np.diff(priors)
        if not components:
            return Weights(_STIFFNESS * means, priors, None)
        # The random rows supply directions where the classes have fewer than are asked for.
        spare = 1e-3 * np.random.default_rng(0).standard_normal((components, means.shape[1]))
        axes = scipy.linalg.svd(np.vstack([means, spare]), full_matrices=False)[2][:components].T
        return Weights(_STIFFNESS**0.5 * means @ axes, priors, axes)

    def to_weights(self, x: Weights) -> tuple[Weights, Callable[[Weights], Weights]]:
        """The weights, and the map from a gradient in them to the gradient in `x`."""
        whiten = self._whiten
        if x.projection is None:
            weights = _centred(x._replace(coef=whiten(x.coef, transposed=True)))
            return weights, lambda g: _centred(g._replace(coef=whiten(g.coef, transposed=False)))

        # The projection is scaled to give a mean square of 1, so that the ball stays filled.
        free = whiten(x.projection.T, transposed=True).T
        projected = self._sample @ free.astype(np.float32)
        weighted = self._shares * projected / projected.shape[1]
        scale = float(np.sqrt(np.sum(weighted * projected))) or 1.0

        def pull_back(g: Weights) -> Weights:
            assert g.projection is not None
            of_scale = self._sample.T @ weighted / scale
            slope = (g.projection - np.vdot(g.projection, free) / scale * of_scale) / scale
            return _centred(g._replace(projection=whiten(slope.T, transposed=False).T))

        return _centred(x._replace(projection=free / scale)), pull_back


def _centred(x: Weights) -> Weights:
    """Centre the slopes and intercepts over the classes, and scale the latter as whitening would.

    A shift that all classes share changes the loss so little that L-BFGS would crawl along it.
    """
    coef, intercept = (part - part.mean(0) if len(part) > 1 else part for part in x[:2])
    return Weights(coef, intercept / _STIFFNESS**0.5, x.projection)


def _whitening(sample: Matrix, penalty: float) -> Callable[..., Matrix]:
    """x ↦ x L⁻ᵀ, or with `transposed` x L⁻¹, where L Lᵀ is near the loss's Hessian."""
    count, width = sample.shape
    if width > _WIDEST_WHITENED:
        return lambda x, transposed: x / (_STIFFNESS + penalty) ** 0.5
    # Where the classes nearly separate, the loss flattens and the penalty counts for more. The
    # second term covers directions that the sample misses.
    ridge = 20 * penalty + _STIFFNESS * width / count / 100
    hessian = _STIFFNESS / count * np.float64(sample.T @ sample) + ridge * np.eye(width)
    factor = scipy.linalg.cholesky(hessian, lower=True)

    def whiten(x: Matrix, transposed: bool) -> Matrix:
        trans = "T" if transposed else "N"
        return scipy.linalg.solve_triangular(factor, x.T, trans, lower=True, check_finite=False).T

    return whiten
