"""Embed a hierarchy by gradient descent, as Nickel and Kiela (2017) did WordNet's mammals.

python examples/embed_wordnet.py CLOSURE.csv

After its header, the file has a row for each node and each of its ancestors: `cat,mammal`.
"""

import csv
import functools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

from hyperjax.manifolds import poincare, trees
from hyperjax.optim import OnBall, riemannian_adam

DIM, STEPS, RIVALS = 5, 2000, 32
# For each geometry its c, and the best of the rates that `benchmarks/wordnet.py` tries.
SPACES = {"hyperbolic": (1.0, 0.3), "Euclidean": (0.0, 0.3)}


def read_pairs(file: str) -> np.ndarray:
    with Path(file).open(encoding="utf-8-sig", newline="") as lines:
        _, *rows = filter(None, csv.reader(lines))
    return np.unique([row[:2] for row in rows], return_inverse=True)[1].reshape(-1, 2)


def loss(points: OnBall, pairs: jax.Array, rivals: jax.Array, is_rival: jax.Array) -> jax.Array:
    """Each ancestor must win a softmax over distances against the rivals that are no ancestors."""
    x, (nodes, ancestors) = points.value, pairs.T
    nearness = jnp.where(is_rival, -poincare.pairwise_dist(x[rivals], x, points.c), -1e9)
    distances = poincare.dist(x[nodes], x[ancestors], points.c)
    return jax.nn.softplus(distances + jax.nn.logsumexp(nearness, 0)[nodes]).mean()


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def embed(pairs: jax.Array, count: int, c: float, rate: float) -> jax.Array:
    is_rival = ~jnp.eye(count, dtype=bool).at[pairs[:, 1], pairs[:, 0]].set(True)
    optimiser = riemannian_adam(optax.warmup_cosine_decay_schedule(0, rate, STEPS // 10, STEPS))

    def step(carry: tuple, rivals: jax.Array) -> tuple:
        points, state = carry
        gradient = jax.grad(loss)(points, pairs, rivals, is_rival[rivals])
        updates, state = optimiser.update(gradient, state, points)
        return (optax.apply_updates(points, updates), state), None

    points = OnBall(1e-3 * jax.random.normal(jax.random.key(0), (count, DIM)), c)
    # All nodes share a step's rivals, which makes their distances one matrix product.
    rivals = jax.random.randint(jax.random.key(1), (STEPS, RIVALS), 0, count)
    (points, _), _ = jax.lax.scan(step, (points, optimiser.init(points)), rivals)
    return points.value


if __name__ == "__main__":
    pairs = read_pairs(sys.argv[1])
    for name, (c, rate) in SPACES.items():
        rank, precision = trees.ranking(embed(pairs, int(pairs.max()) + 1, c, rate), pairs, c)
        print(f"{name} mean rank: {rank:.2f} MAP: {precision:.3f}")
