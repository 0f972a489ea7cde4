"""Muon (Jordan et al. 2024), in the form that airbench uses for convolution filters."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

# Of the quintic a s + b s³ + c s⁵, which enlarges small singular values s and keeps others near 1.
_COEFFICIENTS = 3.4445, -4.775, 2.0315
# Iterating on xᵀx alone is cheaper, but multiplies its rounding errors by 12 each time. More
# iterations than this would diverge in bfloat16, so each of them starts from x.
_MOST_ON_ONE_GRAM = 3


def muon(
    learning_rate: optax.ScalarOrSchedule, momentum: float = 0.6, iterations: int = 3
) -> optax.GradientTransformation:
    """Nesterov momentum whose step has singular values near 1, whatever the gradient's scale.

    Each parameter counts as a matrix with a column for each entry of its last axis, which in Flax
    is the outputs. Before each step it is rescaled to columns of mean squared length 1. That takes
    the place of weight decay, and suits layers that a normalisation follows. Give other
    parameters to another optimiser with `optax.partition`.

    For a parameter W with k columns, its gradient G and the momentum β, one step is

        M ← G + β M
        X ← (G + β M) / |G + β M|
        X ← X (3.4445 I - 4.775 XᵀX + 2.0315 (XᵀX)²), `iterations` times
        W ← √k W / |W| - learning_rate X

    where |·| is the Frobenius norm.

    Args:
        learning_rate: A number or a schedule.
        momentum: β, the decay of the momentum.
        iterations: Newton-Schulz iterations. Each multiplies small singular values by 3.4.

    >>> kernel, gradient = jnp.eye(2), jnp.array([[100.0, 0.0], [0.0, 10.0]])
    >>> optimiser = muon(0.1)
    >>> updates, state = optimiser.update(gradient, optimiser.init(kernel), kernel)
    >>> print(*(f"{step:.2f}" for step in updates.diagonal()))
    -0.07 -0.07
    """

    def orthogonalise(updates: PyTree, params: PyTree) -> PyTree:
        return jax.tree.map(lambda update: _orthogonalised(update, iterations), updates)

    def rescale(updates: PyTree, params: Any) -> PyTree:
        if params is None:
            raise ValueError("Muon needs the parameters: update(grads, state, params)")
        return jax.tree.map(lambda update, x: update + (_rescaled(x) - x), updates, params)

    return optax.chain(
        optax.trace(momentum, nesterov=True),
        optax.stateless(orthogonalise),
        optax.scale_by_learning_rate(learning_rate),
        optax.stateless(rescale),
    )


def _rescaled(x: Array) -> Array:
    return x.shape[-1] ** 0.5 * _unit(x)


def _unit(x: Array) -> Array:
    """`x` over its norm, even if its squares would underflow. Zero stays zero."""
    x = x / jnp.maximum(jnp.abs(x).max(), jnp.finfo(x.dtype).tiny)
    return x / jnp.maximum(jnp.linalg.norm(x.ravel()), 1)


def _orthogonalised(update: Array, iterations: int) -> Array:
    if update.ndim < 2:
        raise ValueError(f"Muon is for matrices and kernels, not for the shape {update.shape}")
    x = _unit(update).reshape(-1, update.shape[-1])
    is_tall = len(x) >= x.shape[1]
    x = _newton_schulz(x, iterations) if is_tall else _newton_schulz(x.T, iterations).T
    return x.reshape(update.shape)


def _newton_schulz(x: Float[Array, "long short"], iterations: int) -> Float[Array, "long short"]:
    """Repeat x ← x p(xᵀx), at the default precision, which is that of tensor cores."""
    a, b, c = _COEFFICIENTS
    for count in [iterations] if 0 < iterations <= _MOST_ON_ONE_GRAM else [1] * iterations:
        # All products but this one and the last are of short × short size.
        gram, identity = x.T @ x, jnp.eye(x.shape[1], dtype=x.dtype)
        factors = []
        for _ in range(count):
            factors.append(a * identity + b * gram + c * gram @ gram)
            gram = factors[-1] @ gram @ factors[-1]
        x @= functools.reduce(jnp.matmul, factors)
    return x
