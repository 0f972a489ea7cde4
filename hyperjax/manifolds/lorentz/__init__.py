"""The hyperboloid x₀² - |space|² = 1/c, with the time coordinate x₀ first.

Functions read the space coordinates alone and derive the time, for points and for tangent
vectors. So no point is ever off the hyperboloid, and c = 0 works although x₀ is then infinite.
Throughout, γ = √c x₀ = √(1 + c|space|²).
"""

from hyperjax.manifolds.lorentz.distances import dist, dist0, pairwise_dist, sqdist
from hyperjax.manifolds.lorentz.hyperboloid import (
    check,
    contains,
    egrad_to_rgrad,
    from_poincare,
    from_space,
    inner,
    norm,
    project,
    to_poincare,
)
from hyperjax.manifolds.lorentz.hyperplanes import busemann, mlr_logits, mlr_logits_from_tangent
from hyperjax.manifolds.lorentz.maps import (
    expmap,
    expmap0,
    from_features,
    logmap,
    logmap0,
    to_features,
    transport,
)
from hyperjax.manifolds.lorentz.statistics import (
    einstein_midpoint,
    frechet_mean,
    geodesic,
    wrapped_normal_log_prob,
    wrapped_normal_sample,
)

__all__ = [
    "busemann",
    "check",
    "contains",
    "dist",
    "dist0",
    "egrad_to_rgrad",
    "einstein_midpoint",
    "expmap",
    "expmap0",
    "frechet_mean",
    "from_features",
    "from_poincare",
    "from_space",
    "geodesic",
    "inner",
    "logmap",
    "logmap0",
    "mlr_logits",
    "mlr_logits_from_tangent",
    "norm",
    "pairwise_dist",
    "project",
    "sqdist",
    "to_features",
    "to_poincare",
    "transport",
    "wrapped_normal_log_prob",
    "wrapped_normal_sample",
]
