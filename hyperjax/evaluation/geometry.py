"""Where a model puts its embeddings, and how tree-like its features are."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from hyperjax.errors import UserError
from hyperjax.manifolds import hyperbolicity, poincare
from hyperjax.sampling import sample_rows

SAMPLE_SIZE = 1500

Points = Float[np.ndarray, "n d"]


class Space(NamedTuple):
    """The Poincaré ball of curvature -c, or Euclidean space if c is 0, and the clip radius r."""

    c: float
    clip_radius: float | None = None

    def distances(self, embeddings: Points) -> Float[np.ndarray, " n"]:
        """The distance of each embedding to the origin."""
        if not self.c:
            return np.linalg.norm(embeddings, axis=-1)
        return np.asarray(jax.jit(poincare.dist0)(embeddings, self.c))

    def reach(self, norm: Any) -> Any:
        """The Euclidean norm of the embedding of a feature of this norm."""
        return np.tanh(self.c**0.5 * norm) / self.c**0.5 if self.c else norm

    def features(self, embeddings: Points) -> Points:
        """The clipped features that have these embeddings."""
        return np.asarray(jax.jit(poincare.logmap0)(embeddings, self.c)) if self.c else embeddings


def evaluate_hyperbolicity(features: Points, *, seed: int = 0) -> dict[str, Any]:
    """Gromov's δ of any network's features, one row an image, and the curvatures it suggests.

    Relative δ is given as a mean and a standard deviation over ten samples. δ is that mean times
    half the diameter of a sample.
    """
    from sklearn.metrics import pairwise_distances

    features = np.asarray(features)
    if features.ndim < 2 or len(features) < 4 or features.dtype.kind not in "fiu":
        raise UserError(
            "δ needs a row of numbers for each of at least four images, "
            f"not {features.dtype} of shape {features.shape}."
        )
    features = features.reshape(len(features), -1).astype(np.float32)
    if not np.isfinite(features).all():
        raise UserError("δ needs finite features, and some of these are NaN or infinite.")
    relative = hyperbolicity.estimate_relative_delta(features, seed=seed, sample_size=SAMPLE_SIZE)
    sample = features[sample_rows(len(features), SAMPLE_SIZE, seed)]
    delta = relative.mean * float(pairwise_distances(sample).max()) / 2
    return {
        "count": len(features),
        "dimension": features.shape[1],
        "relative_delta": relative._asdict(),
        "delta": delta,
        # A tree, whose δ is 0, suggests no finite curvature.
        "curvature_from_relative_delta": (
            hyperbolicity.curvature_from_relative_delta(relative.mean) if delta else None
        ),
        "curvature_from_delta": hyperbolicity.curvature_from_delta(delta) if delta else None,
    }


def evaluate_geometry(
    features: Points, embeddings: Points, space: Space, *, seed: int = 0
) -> dict[str, Any]:
    """δ of the `features` before clipping, the fraction clipped, and the embeddings' distances."""
    distances = space.distances(embeddings)
    clipped = None
    if space.clip_radius is not None:
        clipped = float(np.mean(np.linalg.norm(features, axis=-1) > space.clip_radius))
    return {
        **evaluate_hyperbolicity(features, seed=seed),
        "curvature": space.c,
        "clip_radius": space.clip_radius,
        "clipped": clipped,
        "mean_distance": float(distances.mean()),
        "max_distance": float(distances.max()),
    }


def principal_plane(points: Points) -> tuple[Float[np.ndarray, "d 2"], float]:
    """Orthonormal axes along which `points` vary most, and the fraction of variance they keep.

    Points in one or two dimensions keep their own axes.
    """
    dimension = points.shape[-1]
    if dimension <= 2:
        return np.eye(dimension, 2), 1.0
    variances, axes = np.linalg.eigh(np.cov(points, rowvar=False))
    return axes[:, :-3:-1], float(variances[-2:].sum() / (variances.sum() or 1))
