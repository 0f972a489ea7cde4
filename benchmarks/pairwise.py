"""Pairwise distances beside the peers: python benchmarks/pairwise.py

The work is the sum of all distances between two sets of scattered points, and its gradient in both.
"""

import geoopt
import jax
import numpy as np
import timing
import torch
from hyperbolix.manifolds import Poincare

from hyperjax.manifolds import poincare

COUNT, DIM = 4096, 512
# The peers build rows × COUNT × DIM arrays, so they take the rows in chunks. On a CPU one row a
# chunk is their fastest, and all of them take minutes, so a few are timed and the result is scaled.
ON_CPU = jax.default_backend() == "cpu"
CHUNK, PEER_ROWS = (1, 64) if ON_CPU else (32, COUNT)


def hyperjax_work(x: np.ndarray, y: np.ndarray) -> timing.Work:
    def total(x: jax.Array, y: jax.Array) -> jax.Array:
        return poincare.pairwise_dist(x, y, 1.0).sum()

    return timing.jax_work(jax.value_and_grad(total, (0, 1)), x, y)


def products_work(x: np.ndarray, y: np.ndarray) -> timing.Work:
    """The three matrix products of the value and its gradient, which bound any Gram method."""

    def products(x: jax.Array, y: jax.Array) -> tuple:
        gram = x @ y.T
        return gram @ y, gram.T @ x

    with jax.default_matmul_precision("highest"):
        return timing.jax_work(products, x, y)


def hyperbolix_work(x: np.ndarray, y: np.ndarray) -> timing.Work:
    # Its compute_pairwise_distances is this double vmap, but of one set and without chunks.
    distances = jax.vmap(jax.vmap(Poincare().dist, (None, 0, None)), (0, None, None))
    gradient = jax.value_and_grad(lambda rows, y: distances(rows, y, 1.0).sum(), (0, 1))

    def chunked(x: jax.Array, y: jax.Array) -> tuple:
        def add(dy: jax.Array, rows: jax.Array) -> tuple:
            value, (drows, more) = gradient(rows, y)
            return dy + more, (value, drows)

        return jax.lax.scan(add, 0 * y, x.reshape(-1, CHUNK, DIM))

    return timing.jax_work(chunked, x, y)


def geoopt_work(x: np.ndarray, y: np.ndarray) -> timing.Work:
    device = timing.torch_device()
    ball = geoopt.PoincareBall().to(device)
    left, right = (torch.tensor(z, device=device, requires_grad=True) for z in (x, y))

    def chunked() -> None:
        for start in range(0, len(x), CHUNK):
            ball.dist(left[start : start + CHUNK, None], right).sum().backward()

    return timing.torch_work(chunked)


def main() -> None:
    timing.print_setting("torch", "geoopt", "hyperbolix")
    tangents = np.random.default_rng(0).normal(size=(2, COUNT, DIM)) / DIM**0.5
    x, y = np.asarray(poincare.expmap0(tangents, 1.0))
    # Ten clusters, each a twentieth as wide as they are apart.
    centres = tangents[0, np.arange(COUNT) % 10]
    clusters = np.asarray(poincare.expmap0(centres + tangents / 20, 1.0))
    ours = {
        "three bare matrix products": products_work(x, y),
        "hyperjax": hyperjax_work(x, y),
        "hyperjax, a set with itself": hyperjax_work(x, x),
        "hyperjax, tight clusters": hyperjax_work(*clusters),
    }
    peers = {
        "geoopt": geoopt_work(x[:PEER_ROWS], y),
        "hyperbolix": hyperbolix_work(x[:PEER_ROWS], y),
    }
    seconds = timing.best_seconds(ours | peers, budget=5)
    for name in peers:
        seconds[name] *= COUNT / PEER_ROWS
    timing.print_table(
        [f"{COUNT} × {COUNT} × {DIM}", "time", "memory"],
        [
            [name, timing.milliseconds(seconds[name]), timing.megabytes(work.memory)]
            for name, work in (ours | peers).items()
        ],
    )
    scaled = f", timed on {PEER_ROWS} rows and scaled to {COUNT}" if PEER_ROWS < COUNT else ""
    print(f"The peers ran in chunks of {CHUNK} × {COUNT} pairs{scaled}.\n")
    timing.print_targets(
        timing.speedup_target(name, seconds[name] / seconds["hyperjax"], 10) for name in peers
    )


if __name__ == "__main__":
    main()
