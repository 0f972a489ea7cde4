"""Write the references that `hyperjax-check` ships: python -m tests.manifolds.references"""

import numpy as np
from flax.traverse_util import flatten_dict

from hyperjax.experiment.selfcheck.geometry import REFERENCES

from . import oracle

# They use each elementary function, the exact gap to the boundary, and matrix products.
OPERATIONS = [
    "poincare.conformal_factor",
    "poincare.dist",
    "poincare.einstein_midpoint",
    "poincare.expmap",
    "poincare.expmap0",
    "poincare.logmap",
    "poincare.mobius_add",
    "poincare.mlr_logits",
    "poincare.mlr_logits_from_tangent",
    "poincare.busemann_from_tangent",
    "lorentz.dist",
    "lorentz.expmap0",
    "lorentz.mlr_logits_from_tangent",
    "klein.dist",
]
DIM, CASES, SIDE = 16, 3, 8


def is_head(name):
    """A head's case is a matrix of points by classes, so that a real matrix product is tried."""
    return "mlr" in name or name.endswith("from_tangent")


def draw(name, regime):
    if not is_head(name):
        return oracle.draw(name, regime, CASES, DIM)
    drawn = oracle.draw(name, regime, 16 * SIDE, DIM)
    rows = np.flatnonzero(drawn["c"] == drawn["c"][0])[:SIDE]
    return {key: values[rows][None] for key, values in drawn.items()} | {"c": drawn["c"][:1]}


def exact(name, arguments):
    """The results for `arguments`, which are in order and have a row a case."""
    if not is_head(name):
        return oracle.exact(name, dict(enumerate(arguments)))
    points, *classes, c = arguments
    case, point, label = np.indices((len(c), SIDE, SIDE)).reshape(3, -1)
    pairs = points[case, point], *(each[case, label] for each in classes), c[case]
    return oracle.exact(name, dict(enumerate(pairs))).reshape(len(c), SIDE, SIDE)


def targets(name):
    return np.repeat(
        [oracle.REQUIRED[r] for r in oracle.regimes(name)], 1 if is_head(name) else CASES
    )


def cases(name):
    drawn = [draw(name, regime) for regime in oracle.regimes(name)]
    arguments = [np.concatenate([each[key] for each in drawn]) for key in oracle.parameters(name)]
    by_position = {str(position): values for position, values in enumerate(arguments)}
    return {"arguments": by_position, "exact": exact(name, arguments), "target": targets(name)}


if __name__ == "__main__":
    references = {name: cases(name) for name in OPERATIONS}
    np.savez_compressed(REFERENCES, **flatten_dict(references, sep="/"))
