"""Riemannian SGD and Adam (Bonnabel 2013; Bécigneul and Ganea 2019).

On the ball, gradients and moments are held in an orthonormal frame: λ(x) times the tangent
vector. There the Euclidean update rules apply as they are, and parallel transport is a rotation.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from hyperjax.manifolds import poincare
from hyperjax.optim.on_ball import OnBall


class SGDState(NamedTuple):
    count: Array  # type: ignore[assignment]
    momentum: PyTree


class AdamState(NamedTuple):
    count: Array  # type: ignore[assignment]
    mu: PyTree
    nu: PyTree


def riemannian_sgd(
    learning_rate: optax.ScalarOrSchedule,
    momentum: float = 0.0,
    nesterov: bool = False,
    weight_decay: float = 0.0,
) -> optax.GradientTransformation:
    """SGD that moves `OnBall` parameters along geodesics, and is `optax.sgd` on the others.

    `weight_decay` adds (weight_decay / 2)|x|² to the loss for every parameter, on the ball too.
    An update is the new point minus the old one, so put this last in an `optax.chain`.

    >>> params = OnBall(jnp.zeros(2), c=1.0)
    >>> optimiser = riemannian_sgd(0.1)
    >>> gradient = OnBall(jnp.array([1.0, 0.0]), c=1.0)
    >>> updates, state = optimiser.update(gradient, optimiser.init(params), params)
    >>> print(f"{optax.apply_updates(params, updates).value[0]:.6f}")
    -0.024995
    """

    def init(params: PyTree) -> SGDState:
        return SGDState(jnp.zeros([], jnp.int32), _checked_zeros(params))

    def update(gradients: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, SGDState]:
        gradients = _in_frame(gradients, params, weight_decay)
        trace = optax.tree.add_scale(gradients, momentum, state.momentum)
        ascent = optax.tree.add_scale(gradients, momentum, trace) if nesterov else trace
        updates, trace = _descend(params, ascent, trace, learning_rate, state.count)
        return updates, SGDState(optax.safe_increment(state.count), trace)

    return optax.GradientTransformation(init, update)


def riemannian_adam(
    learning_rate: optax.ScalarOrSchedule,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
) -> optax.GradientTransformation:
    """Adam that moves `OnBall` parameters along geodesics, and is `optax.adam` on the others.

    Each point has one second moment, of its gradient's Riemannian norm, so its steps have a
    hyperbolic length of about the learning rate. See `riemannian_sgd` for decay and chaining.
    """

    def squares(tree: PyTree) -> PyTree:
        return jax.tree.map(_square, tree, is_leaf=_on_ball)

    def init(params: PyTree) -> AdamState:
        mu = _checked_zeros(params)
        return AdamState(jnp.zeros([], jnp.int32), mu, squares(mu))

    def update(gradients: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, AdamState]:
        gradients = _in_frame(gradients, params, weight_decay)
        count = optax.safe_increment(state.count)
        mu = optax.tree.update_moment(gradients, state.mu, b1, 1)
        nu = optax.tree.update_moment(squares(gradients), state.nu, b2, 1)
        ascent = jax.tree.map(
            lambda m, v: m / (jnp.sqrt(v) + eps),
            optax.tree.bias_correction(mu, b1, count),
            optax.tree.bias_correction(nu, b2, count),
        )
        updates, mu = _descend(params, ascent, mu, learning_rate, state.count)
        return updates, AdamState(count, mu, nu)

    return optax.GradientTransformation(init, update)


def _on_ball(node: Any) -> bool:
    # `optax.masked` and `optax.partition` leave empty boxes behind.
    return isinstance(node, OnBall) and bool(jax.tree.leaves(node))


def _checked_zeros(params: PyTree) -> PyTree:
    """Zeros like `params`, once those on the ball are known to be inside it."""
    for node in filter(_on_ball, jax.tree.leaves(params, is_leaf=_on_ball)):
        if not isinstance(node.value, jax.core.Tracer):
            with jax.ensure_compile_time_eval():
                poincare.check(node.value, node.c)
    return optax.tree.zeros_like(params)


def _square(node: Any) -> Any:
    if _on_ball(node):
        return node.replace(value=jnp.sum(node.value**2, axis=-1, keepdims=True))
    return node**2


def _in_frame(gradients: PyTree, params: PyTree, weight_decay: float) -> PyTree:
    """The gradients with weight decay, and on the ball divided by λ(x)."""
    if params is None:
        raise ValueError("Riemannian optimisers need the parameters: update(grads, state, params)")

    def convert(x: Any, gradient: Any) -> Any:
        if not _on_ball(x):
            return gradient
        factor = poincare.conformal_factor(x.value, x.c)[..., None]
        return x.replace(value=gradient.value / factor)

    gradients = optax.tree.add_scale(gradients, weight_decay, params)
    return jax.tree.map(convert, params, gradients, is_leaf=_on_ball)


def _descend(
    params: PyTree,
    ascent: PyTree,
    moment: PyTree,
    learning_rate: optax.ScalarOrSchedule,
    count: Array,
) -> tuple[PyTree, PyTree]:
    """The updates for one step against `ascent`, and `moment` carried to the new points."""
    rate = learning_rate(count) if callable(learning_rate) else learning_rate

    def move(x: Any, up: Any) -> Any:
        if not _on_ball(x):
            return -jnp.asarray(rate, up.dtype) * up
        factor = poincare.conformal_factor(x.value, x.c)[..., None]
        new = poincare.expmap(x.value, -jnp.asarray(rate, factor.dtype) * up.value / factor, x.c)
        # In a half type, the rounding of this difference could carry the point outside.
        return x.replace(value=new.astype(jnp.promote_types(new.dtype, jnp.float32)) - x.value)

    def carry(x: Any, update: Any, m: Any) -> Any:
        if not _on_ball(x):
            return m
        new = optax.apply_updates(x, update)
        return x.replace(value=poincare.gyration(new.value, -x.value, m.value, x.c))

    updates = jax.tree.map(move, params, ascent, is_leaf=_on_ball)
    return updates, jax.tree.map(carry, params, updates, moment, is_leaf=_on_ball)
