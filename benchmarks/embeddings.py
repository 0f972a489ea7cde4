"""A step of Adam on 500 rows of a large table, beside geoopt: python benchmarks/embeddings.py"""

import functools
from collections.abc import Callable

import geoopt
import jax
import jax.numpy as jnp
import numpy as np
import optax
import peers
import timing
import torch

from hyperjax.optim import OnBall, riemannian_adam, update_rows

ROWS, DIM = 500, 10
OPTIMISER = riemannian_adam(peers.RATE)


def whole_table(table: OnBall, state: optax.OptState, rows: jax.Array, slopes: jax.Array) -> tuple:
    gradient = table.replace(value=jnp.zeros_like(table.value).at[rows].add(slopes))
    updates, state = OPTIMISER.update(gradient, state, table)
    return optax.apply_updates(table, updates), state


def jax_work(step: Callable, x: np.ndarray, *batch: np.ndarray) -> timing.Work:
    step, batch = jax.jit(step, donate_argnums=(0, 1)), jax.device_put(batch)
    table = OnBall(jnp.array(x), peers.C)
    carried = [table, OPTIMISER.init(table)]

    def run() -> None:
        carried[:] = jax.block_until_ready(step(*carried, *batch))

    run()
    return timing.Work(run)


def geoopt_work(x: np.ndarray, rows: np.ndarray, slopes: np.ndarray) -> timing.Work:
    device = timing.torch_device()
    table = geoopt.ManifoldParameter(torch.tensor(x, device=device), manifold=peers.BALL)
    table.grad = torch.sparse_coo_tensor(rows[None], slopes, x.shape, device=device)
    return timing.torch_work(geoopt.optim.SparseRiemannianAdam([table], peers.RATE).step)


def times(count: int) -> list[str]:
    rng = np.random.default_rng(0)
    x, slopes = (rng.uniform(-0.1, 0.1, (n, DIM)).astype(np.float32) for n in (count, ROWS))
    batch = rng.integers(count, size=ROWS), slopes
    works = {
        "rows": jax_work(functools.partial(update_rows, OPTIMISER), x, *batch),
        "table": jax_work(whole_table, x, *batch),
        "geoopt": geoopt_work(x, *batch),
    }
    return [f"{count:,}", *map(timing.milliseconds, timing.best_seconds(works, 0.5).values())]


if __name__ == "__main__":
    timing.print_setting("torch", "geoopt")
    timing.print_table(
        ["rows in the table", "`update_rows`", "the whole table", "geoopt, sparse"],
        map(times, (82_000, 820_000)),
    )
