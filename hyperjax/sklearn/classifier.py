"""The estimator."""

import functools
import numbers
import warnings
from typing import Any, ClassVar, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from sklearn import base
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar, column_or_1d, compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from hyperjax import plot
from hyperjax.moments import column_moments
from hyperjax.nn import Points
from hyperjax.sklearn import solver
from hyperjax.sklearn.model import Model, Weights


class HyperbolicClassifier(
    base.ClassNamePrefixFeaturesOutMixin,
    base.ClassifierMixin,
    base.TransformerMixin,
    base.BaseEstimator,
):
    """Hyperbolic logistic regression: standardise → clip → expmap0 → a hyperplane for each class.

    It standardises each column itself, and is fitted to convergence by L-BFGS in float32. The same
    data always gives the same fit.

    Args:
        n_components: The dimension of the ball, to which a projection is learned. With None, the
            ball has one dimension for each column.
        curvature: c, for a curvature of -c. At 0 with no clipping, this is logistic regression.
        clip_radius: Rows are shortened to this norm, after they are scaled to under half of it. It
            may be None.
        C: The inverse strength of the L2 penalty: the C, or 1 / alpha, of `LogisticRegression`.
        class_weight: "balanced", or a dictionary from labels to weights.
        tol: How small a gradient ends the fit. Lower it for more exact weights, at more steps.
        max_iter: The most steps of L-BFGS. A fit that needs more gives a `ConvergenceWarning`.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        mean_: What is subtracted from each column.
        scale_: What each column is then divided by. It is infinite for a constant column.
        components_: The projection, of shape (n_components, columns), or None.
        coef_: The logits' slopes at the origin, in the standardised and projected columns. With two
            classes it has one row.
        intercept_: The logits at the origin.
        n_iter_: How many steps the fit took.

    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> classifier = HyperbolicClassifier(n_components=2).fit(X[::2], y[::2])
    >>> classifier.score(X[1::2], y[1::2]) > 0.9, classifier.transform(X).shape
    (True, (178, 2))
    """

    _FLOATS: ClassVar = [np.float64, np.float32]

    def __init__(
        self,
        n_components: int | None = None,
        *,
        curvature: float = 1.0,
        clip_radius: float | None = 1.0,
        C: float = 1.0,
        class_weight: str | dict | None = None,
        tol: float = 1e-2,
        max_iter: int = 1000,
    ) -> None:
        self.n_components, self.curvature, self.clip_radius = n_components, curvature, clip_radius
        self.C, self.class_weight, self.tol, self.max_iter = C, class_weight, tol, max_iter

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to rows of numbers in any units, with strings, integers or booleans as labels."""
        x, y = validate_data(self, X, y, dtype=self._FLOATS)
        check_classification_targets(y)
        self._check_parameters(x.shape[1])
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes[0]}, and a fit needs two or more")
        weights = compute_class_weight(self.class_weight, classes=classes, y=y)
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise ValueError(f"class_weight must be finite, at least 0 and not all 0: {weights}")
        with np.errstate(over="ignore", invalid="ignore"):
            mean, variance = column_moments(x)
        if len(huge := np.flatnonzero(~np.isfinite(variance))):
            raise ValueError(f"column {huge[0]} of X is too large to square in float64")
        self.classes_, self.mean_ = classes, mean
        self.scale_ = np.where(variance > 0, np.sqrt(variance), np.inf)
        radius = self.clip_radius and float(self.clip_radius)
        self._n_features_out = int(self.n_components or x.shape[1])
        self._model = Model(
            float(self.curvature), radius, self._n_features_out, bool(self.n_components)
        )
        (self.coef_, self.intercept_, projection), result = solver.fit(
            self._model,
            solver.Rows(x, self.mean_, self.scale_),
            labels,
            weights,
            C=self.C,
            tol=self.tol,
            max_iter=self.max_iter,
        )
        self.components_ = None if projection is None else projection.T
        self.n_iter_ = result.nit
        if result.status == 1:
            message = (
                f"The fit has not converged in {result.nit} steps: raise max_iter, or lower C."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """The logits. With two classes it is one number for each row, that of the second class."""
        logits = self._map(_logits, X).astype(float)
        return logits[:, 0] if len(self.classes_) == 2 else logits

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest label of each row."""
        indices = _of_every_class(self.decision_function(X)).argmax(1)
        return self.classes_[indices]

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each of `classes_`."""
        return special.softmax(_of_every_class(self.decision_function(X)), axis=1)

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """The logarithm of `predict_proba`, which does not underflow."""
        return special.log_softmax(_of_every_class(self.decision_function(X)), axis=1)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Each row's point in the Poincaré ball, in float32."""
        return self._map(_on_ball, X)

    def plot(
        self, X: ArrayLike | None = None, y: ArrayLike | None = None, *, ax: Any = None
    ) -> Any:
        """Draw the disk with its decision regions, and any rows by their labels. Returns the Axes.

        It needs a ball of two dimensions. Rows with no `y` get their predicted labels.
        """
        check_is_fitted(self)
        model, names = self._model, [str(name) for name in self.classes_]
        if model.width != 2:
            raise ValueError(
                f"only a disk can be drawn: fit with n_components=2, not {model.width}"
            )

        def classify(x: np.ndarray) -> np.ndarray:
            logits = model.logits(self._weights, Points.from_ball(jax.device_put(x), model.c))
            return _of_every_class(np.squeeze(logits))

        ax = plot.regions(classify, model.c, ax=ax).axes
        plot.disk(model.c, ax=ax)
        if X is not None:
            labels = self.predict(X) if y is None else column_or_1d(y)
            if len(unknown := labels[~np.isin(labels, self.classes_)]):
                raise ValueError(f"y has the label {unknown[0]}, which the fit did not see")
            indices = np.searchsorted(self.classes_, labels)
            plot.points(self._map(_on_ball, X), indices, names=names, ax=ax, s=12)
            if len(names) <= 20:
                ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
                figure = ax.figure.figure  # A subfigure has no layout of its own.
                if figure.axes == [ax] and figure.get_layout_engine() is None:
                    figure.set_layout_engine("compressed")  # which makes room for the names
        return ax

    @property
    def _weights(self) -> Weights:
        projection = None if self.components_ is None else self.components_.T
        weights = Weights(self.coef_, self.intercept_, projection)
        return jax.tree.map(lambda x: x.astype(np.float32), weights)

    def _map(self, function: Any, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        x = validate_data(self, X, dtype=self._FLOATS, reset=False)
        bound = functools.partial(function, self._model, jax.device_put(self._weights))
        return solver.Rows(x, self.mean_, self.scale_).map(bound, len(self.coef_))

    def _check_parameters(self, width: int) -> None:
        positive: dict[str, Any] = {"min_val": 0, "include_boundaries": "neither"}
        check_scalar(self.curvature, "curvature", numbers.Real, min_val=0, max_val=1e6)
        check_scalar(self.C, "C", numbers.Real, min_val=1e-30)
        check_scalar(self.tol, "tol", numbers.Real, min_val=0)
        check_scalar(self.max_iter, "max_iter", numbers.Integral, min_val=1)
        if self.clip_radius is not None:
            check_scalar(self.clip_radius, "clip_radius", numbers.Real, max_val=np.inf, **positive)
        if self.n_components is not None:
            name = f"n_components (with n_features = {width})"
            check_scalar(self.n_components, name, numbers.Integral, min_val=1, max_val=width)
        if nans := [name for name, value in self.get_params().items() if value != value]:
            raise ValueError(f"{nans[0]} must be a number, not NaN")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


@functools.partial(jax.jit, static_argnums=0)
def _logits(model: Model, weights: Weights, x: jax.Array) -> jax.Array:
    return model.logits(weights, model.embed(x, weights.projection))


@functools.partial(jax.jit, static_argnums=0)
def _on_ball(model: Model, weights: Weights, x: jax.Array) -> jax.Array:
    return model.embed(x, weights.projection).to_ball(model.c)


def _of_every_class(logits: np.ndarray) -> np.ndarray:
    return np.stack([np.zeros_like(logits), logits], 1) if logits.ndim == 1 else logits
