"""Riemannian SGD and Adam (Bonnabel 2013; Bécigneul and Ganea 2019).

On the ball, gradients and moments are held in an orthonormal frame: λ(x) times the tangent
vector. There the Euclidean update rules apply as they are, and parallel transport is a rotation.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PyTree

from hyperjax.manifolds import poincare
from hyperjax.optim._geodesic_step import geodesic_step
from hyperjax.optim.on_ball import OnBall, curvature, curvatures, is_marked
from hyperjax.primitives import scaled, square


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

    For a point x with the Euclidean gradient ∇, and λ(x) = 2 / (1 - c|x|²), one step is

        g = (∇ + weight_decay x) / λ(x)²
        m ← g + momentum m
        d = g + momentum m with `nesterov`, and otherwise m
        y = expmap(x, -learning_rate d)
        m ← transport(x, y, m)
        x ← y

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
        def step(leaf: _Leaf, trace: Array) -> tuple[Array, Array]:
            trace = leaf.gradient + momentum * trace
            ascent = leaf.gradient + momentum * trace if nesterov else trace
            return _descend(leaf, ascent, trace, learning_rate, state.count)

        updates, trace = _each_leaf(step, gradients, params, weight_decay, state.momentum)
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

    For a point x with the Euclidean gradient ∇, and λ(x) = 2 / (1 - c|x|²), step t = 1, 2, … is

        g = (∇ + weight_decay x) / λ(x)²
        m ← b1 m + (1 - b1) g
        v ← b2 v + (1 - b2) λ(x)²|g|²
        d = (m / (1 - b1ᵗ)) / (√(v / (1 - b2ᵗ)) + eps)
        y = expmap(x, -learning_rate d)
        m ← transport(x, y, m)
        x ← y
    """

    def init(params: PyTree) -> AdamState:
        mu = _checked_zeros(params)
        nu = _like(mu, list(map(_square, jax.tree.leaves(mu), curvatures(mu))))
        return AdamState(jnp.zeros([], jnp.int32), mu, nu)

    def update(gradients: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, AdamState]:
        count = optax.safe_increment(state.count)

        def step(leaf: _Leaf, mu: Array, nu: Array) -> tuple[Array, Array, Array]:
            mu = optax.tree.update_moment(leaf.gradient, mu, b1, 1)
            nu = optax.tree.update_moment(_square(leaf.gradient, leaf.c), nu, b2, 1)
            size = jnp.sqrt(optax.tree.bias_correction(nu, b2, count)) + eps
            if leaf.c is None:
                ascent = optax.tree.bias_correction(mu, b1, count) / size
            else:
                ascent = scaled(optax.tree.bias_correction(1 / size, b1, count), mu)
            return *_descend(leaf, ascent, mu, learning_rate, state.count), nu

        updates, mu, nu = _each_leaf(step, gradients, params, weight_decay, state.mu, state.nu)
        return updates, AdamState(count, mu, nu)

    return optax.GradientTransformation(init, update)


class _Leaf(NamedTuple):
    value: Array
    gradient: Array  # It includes weight decay. On the ball it is divided by λ(x).
    c: float | None


def _each_leaf(
    step: Callable[..., tuple[Array, ...]],
    gradients: PyTree,
    params: PyTree,
    weight_decay: float,
    *moments: PyTree,
) -> list[PyTree]:
    """Apply `step` to each leaf and its moments. Return the updates, then the new moments."""
    if params is None:
        raise ValueError("Riemannian optimisers need the parameters: update(grads, state, params)")
    gradients = optax.tree.add_scale(gradients, weight_decay, params)
    # `nnx.Optimizer` strips the parameters of their marks, but the state has kept them.
    marks = zip(curvatures(params), curvatures(moments[0]), strict=True)
    leaves = map(jax.tree.leaves, (params, gradients, *moments))
    results = []
    for (own, kept), x, gradient, *others in zip(marks, *leaves, strict=True):
        c = kept if own is None else own
        if c is not None:
            gradient = scaled(1 / poincare.conformal_factor(x, c)[..., None], gradient)
        results.append(step(_Leaf(x, gradient, c), *others))
    return [_like(tree, [r[i] for r in results]) for i, tree in enumerate((params, *moments))]


def _like(tree: PyTree, leaves: list[Array]) -> PyTree:
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)


def _checked_zeros(params: PyTree) -> PyTree:
    """Zeros like `params`, in an `OnBall` where it is marked. Points outside the ball raise."""

    def zeros(node: Any) -> Any:
        if (c := curvature(node)) is None:
            return jnp.zeros_like(node)
        (x,) = jax.tree.leaves(node)
        if not isinstance(x, jax.core.Tracer):
            with jax.ensure_compile_time_eval():
                poincare.check(x, c)
        return OnBall(jnp.zeros_like(x), c)

    return jax.tree.map(zeros, params, is_leaf=is_marked)


def _square(x: Array, c: float | None) -> Array:
    return x**2 if c is None else square(x)


def _descend(
    leaf: _Leaf, ascent: Array, moment: Array, learning_rate: optax.ScalarOrSchedule, count: Array
) -> tuple[Array, Array]:
    """The update for one step against `ascent`, and `moment` carried to the new point."""
    rate = learning_rate(count) if callable(learning_rate) else learning_rate
    if leaf.c is None:
        return -jnp.asarray(rate, ascent.dtype) * ascent, moment
    return geodesic_step(leaf.value, ascent, -rate, moment, leaf.c, count)
