"""Embed a ternary tree in three dimensions: hyperbolic space distorts it less than Euclidean."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hyperjax.manifolds import poincare
from hyperjax.optim import OnBall, riemannian_adam

NODES, DIM, STEPS = 40, 3, 2000


def tree_distances() -> np.ndarray:
    distances = np.zeros((NODES, NODES))
    for node in range(1, NODES):
        distances[node, :node] = distances[:node, node] = distances[(node - 1) // 3, :node] + 1
    return distances


def distortion(points: OnBall) -> jax.Array:
    """The root mean square of embedded distance / tree distance - 1, over pairs of nodes."""
    i, j = np.triu_indices(NODES, 1)
    embedded = poincare.dist(points.value[i], points.value[j], points.c)
    return jnp.sqrt(jnp.mean((embedded / tree_distances()[i, j] - 1) ** 2))


def embed(c: float) -> jax.Array:
    """The distortion after training at curvature -c."""
    optimiser = riemannian_adam(optax.cosine_decay_schedule(0.3, STEPS))

    def step(_: int, carry: tuple) -> tuple:
        points, state = carry
        updates, state = optimiser.update(jax.grad(distortion)(points), state, points)
        return optax.apply_updates(points, updates), state

    points = OnBall(np.random.default_rng(0).normal(size=(NODES, DIM)) / 100, c)
    points, _ = jax.lax.fori_loop(0, STEPS, step, (points, optimiser.init(points)))
    return distortion(points)


if __name__ == "__main__":
    for name, c in ("hyperbolic", 1.0), ("Euclidean", 0.0):
        print(f"{name} distortion: {jax.jit(embed, static_argnums=0)(c):.3f}")
