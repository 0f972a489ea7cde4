"""Hyperplanes, and the logits of multinomial logistic regression (MLR).

A hyperplane passes through the point `p`. Its normal `a` is given as carried to the origin, which
makes it a Euclidean parameter: the normal at `p` itself is (1 - c|p|²) a.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from hyperjax.manifolds._numerics import (
    asinh,
    cosh_sqrt,
    dot,
    gap,
    matmul,
    shorten,
    sinhc_sqrt,
    square,
)
from hyperjax.manifolds._operation import Constant, Vector, operation

PerClass = Float[Array, "k d"]
Logits = Float[Array, "*#batch k"]


@operation
def mlr_logits(x: Vector, p: PerClass, a: PerClass, c: Constant) -> Logits:
    """2|a| times the signed distance from `x` to each hyperplane, by one matrix product."""
    g = gap(x, c)
    return _logits(2 * x / g, 2 / g - 1, 0.0, p, a, c)


@operation
def mlr_logits_from_tangent(v: Vector, p: PerClass, a: PerClass, c: Constant) -> Logits:
    """`mlr_logits` of expmap0(v). The point is never formed, so `v` may have any length."""
    v, excess = shorten(v, 15.0, c)
    z = 4 * c * square(v)
    return _logits(2 * sinhc_sqrt(z) * v, cosh_sqrt(z), 2 * excess, p, a, c)


def _logits(space, time, excess, p, a, c):
    squared = square(a)
    size = jnp.sqrt(jnp.where(squared == 0, 1, squared))
    offset = 2 * dot(p, a) / (size * gap(p, c))
    normal = a / size + c * offset * p
    w = matmul(space[..., None, :], normal)[..., 0, :] - time * offset[:, 0]
    return 2 * size[:, 0] * (asinh(w, c) + jnp.sign(w) * excess)
