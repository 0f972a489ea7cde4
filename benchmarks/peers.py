"""geoopt's and hyperbolix's versions of our operations, with our order of arguments."""

from collections.abc import Callable
from typing import Any

import geoopt
import hyperbolix.optim
import jax
import jax.numpy as jnp
import numpy as np
import timing
import torch
from hyperbolix.decomposition.frechet import frechet_mean
from hyperbolix.distributions import wrapped_normal_hyperboloid, wrapped_normal_poincare
from hyperbolix.manifolds import Hyperboloid, Klein, Poincare, isometry_mappings
from hyperbolix.nn_layers.hyperboloid_core import lorentz_midpoint
from hyperbolix.nn_layers.poincare_batchnorm import poincare_weighted_midpoint
from hyperbolix.optim.manifold_metadata import ManifoldParam

# For all contenders: handing a call to another thread takes longer than most calls on few rows.
# It must be set before JAX is first used.
jax.config.update("jax_cpu_enable_async_dispatch", False)

C, RATE = 0.7, 0.01
BALL = geoopt.PoincareBall(C).to(timing.torch_device())


def _geoopt() -> dict[str, Callable]:
    sheet = geoopt.Lorentz(1 / C).to(timing.torch_device())
    same = "dist", "dist0", "expmap", "expmap0", "logmap", "logmap0", "inner", "norm"
    renamed = {
        "project": "projx",
        "sqdist": "dist2",
        "transport": "transp",
        "egrad_to_rgrad": "egrad2rgrad",
    }
    table = {}
    for model, manifold in ("poincare", BALL), ("lorentz", sheet):
        names = dict(zip(same, same, strict=True)) | renamed
        table |= {f"{model}.{ours}": getattr(manifold, theirs) for ours, theirs in names.items()}
        table[f"{model}.pairwise_dist"] = lambda x, y, m=manifold: m.dist(x[:, None], y)

    def logits(x: Any, p: Any, a: Any) -> Any:
        return 2 * BALL.dist2plane(x[:, None], p, a, signed=True, scaled=True)

    return table | {
        # It writes to its argument.
        "lorentz.egrad_to_rgrad": lambda x, gradient: sheet.egrad2rgrad(x, gradient.clone()),
        "lorentz.norm": lambda x, v: sheet.norm(v),
        "poincare.conformal_factor": BALL.lambda_x,
        # Without `keepdim`, it multiplies every row by every other.
        "poincare.inner": lambda x, u, v: BALL.inner(x, u, v, keepdim=True)[:, 0],
        "poincare.dist_to_hyperplane": lambda x, p, a: BALL.dist2plane(x, p, a, signed=True),
        "poincare.einstein_midpoint": lambda x: BALL.weighted_midpoint(x, reducedim=[1]),
        "poincare.geodesic": lambda t, x, y: BALL.geodesic(t[:, None], x, y),
        "poincare.gyration": BALL.gyration,
        "poincare.mlr_logits": logits,
        "poincare.mlr_logits_from_tangent": lambda v, p, a: logits(BALL.expmap0(v), p, a),
        "poincare.mobius_add": BALL.mobius_add,
        "poincare.mobius_matvec": BALL.mobius_matvec,
        "poincare.mobius_scalar_mul": lambda r, x: BALL.mobius_scalar_mul(r[:, None], x),
    }


def _hyperbolix() -> dict[str, Callable]:
    ball, sheet, klein = Poincare(), Hyperboloid(), Klein()

    def rows(function: Callable, *order: int) -> Callable:
        """Its functions take one point, and some take their arguments in another order."""
        return jax.vmap(lambda *a: function(*([a[i] for i in order] or a), C))

    def equal(x: jax.Array) -> jax.Array:
        return jnp.full((1, len(x)), 1 / len(x))

    table = {}
    for model, m, normal in (
        ("poincare", ball, wrapped_normal_poincare),
        ("lorentz", sheet, wrapped_normal_hyperboloid),
    ):
        own = {
            "busemann": rows(m.busemann),
            "contains": rows(m.is_in_manifold),
            "dist": rows(m.dist),
            "dist0": rows(m.dist_0),
            "egrad_to_rgrad": rows(m.egrad2rgrad, 1, 0),
            "expmap": rows(m.expmap, 1, 0),
            "expmap0": rows(m.expmap_0),
            "frechet_mean": jax.vmap(lambda x, m=m: frechet_mean(x, m, C, tol=1e-6)),
            "inner": rows(m.tangent_inner, 1, 2, 0),
            "logmap": rows(m.logmap, 1, 0),
            "logmap0": rows(m.logmap_0),
            "norm": rows(m.tangent_norm, 1, 0),
            "pairwise_dist": jax.vmap(
                jax.vmap(lambda x, y, m=m: m.dist(x, y, C), (None, 0)), (0, None)
            ),
            "project": rows(m.proj),
            "transport": rows(m.ptransp, 2, 0, 1),
            "wrapped_normal_log_prob": lambda x, mean, s, n=normal: n.log_prob(x, mean, s, C),
            "wrapped_normal_sample": lambda mean, s, n=normal: n.sample(
                jax.random.key(0), mean, s, C
            ),
        }
        table |= {f"{model}.{name}": function for name, function in own.items()}
    return table | {
        "poincare.conformal_factor": lambda x: ball.conformal_factor(x, C),
        "poincare.einstein_midpoint": jax.vmap(
            lambda x: poincare_weighted_midpoint(x, equal(x), ball, C)
        ),
        "poincare.gyration": rows(ball.gyration),
        "poincare.mobius_add": rows(ball.addition),
        "poincare.mobius_scalar_mul": rows(ball.scalar_mul),
        "poincare.sqdist": rows(lambda x, y, c: ball.dist(x, y, c) ** 2),
        "lorentz.einstein_midpoint": jax.vmap(lambda x: lorentz_midpoint(x, equal(x), C)),
        "lorentz.from_poincare": rows(isometry_mappings.poincare_to_hyperboloid),
        "lorentz.from_space": rows(isometry_mappings.pv_to_hyperboloid),
        "lorentz.mlr_logits": lambda x, a, offset: sheet.compute_mlr(x, a, offset[:, None], C),
        "lorentz.sqdist": rows(lambda x, y, c: sheet.dist(x, y, c) ** 2),
        "lorentz.to_poincare": rows(isometry_mappings.hyperboloid_to_poincare),
        "klein.dist": rows(klein.dist),
        "klein.dist0": rows(klein.dist_0),
        "klein.einstein_midpoint": jax.vmap(lambda x: klein.einstein_midpoint(x, equal(x)[0], C)),
        "klein.from_lorentz": rows(isometry_mappings.hyperboloid_to_klein),
        "klein.from_poincare": rows(isometry_mappings.poincare_to_klein),
        "klein.to_lorentz": rows(isometry_mappings.klein_to_hyperboloid),
        "klein.to_poincare": rows(isometry_mappings.klein_to_poincare),
    }


GEOOPT, HYPERBOLIX = _geoopt(), _hyperbolix()


def geoopt_step(name: str, x: np.ndarray, gradient: np.ndarray, options: dict) -> Callable:
    """One step of its optimiser, which follows a straight line where ours follows a geodesic."""
    device = timing.torch_device()
    point = geoopt.ManifoldParameter(torch.tensor(x, device=device), manifold=BALL)
    point.grad = torch.tensor(gradient, device=device)
    kind = geoopt.optim.RiemannianAdam if name.endswith("adam") else geoopt.optim.RiemannianSGD
    return kind([point], RATE, **options).step


def hyperbolix_optimiser(name: str, x: np.ndarray, options: dict) -> tuple[Any, Any]:
    """Its optimiser, and the marked parameter from which that learns the manifold."""
    marked = ManifoldParam(jnp.asarray(x), manifold=Poincare(), curvature=C)
    return getattr(hyperbolix.optim, name)(RATE, **options), marked
