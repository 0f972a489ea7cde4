"""Every operation beside geoopt and hyperbolix: python benchmarks/operations.py [PATTERN]

A cell is one operation at one size, forward or with the gradient in all of its arrays. It meets
the target if it is twice as fast as the faster peer, or within 1.5 times a copy of its arguments.
"""

import argparse
import functools
import inspect
import math
import re
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import peers
import timing
import torch

from hyperjax import manifolds, optim

DIMS = 2, 10, 128, 1024
FEW_ROWS, MANY_NUMBERS = 64, 2**20
# The number of classes, of outputs, of partners in all pairs, and of points in a mean.
GROUP = 16


class Cell(NamedTuple):
    name: str
    size: str
    first_call: float
    seconds: dict[str, float]  # Of "hyperjax", of "copy", and of each peer that has the operation.

    @property
    def speedup(self) -> float:
        """Over the faster peer, or NaN if there is none."""
        times = [time for name, time in self.seconds.items() if name not in ("hyperjax", "copy")]
        return min(times, default=math.nan) / self.seconds["hyperjax"]

    @property
    def copies(self) -> float:
        return self.seconds["hyperjax"] / self.seconds["copy"]

    @property
    def met(self) -> bool:
        return self.speedup >= 2 or self.copies <= 1.5


def operations() -> dict[str, Callable]:
    """The public functions on arrays, each under the first of its names."""
    found: dict[Callable, str] = {}
    for model in "poincare", "lorentz", "klein":
        module = getattr(manifolds, model)
        for name, function in inspect.getmembers(module, inspect.isfunction):
            is_own = function.__module__.startswith(module.__name__)
            if is_own and name[0] != "_" and name != "check":
                found.setdefault(function, f"{model}.{name}")
    return {name: function for function, name in found.items()}


def draw(name: str, function: Callable, rows: int, dim: int) -> dict[str, np.ndarray]:
    """Arguments by name, with points about half of the way to the boundary."""
    rng = np.random.default_rng(0)
    model, operation = name.split(".")
    on_hyperboloid = operation == "from_lorentz" or (
        model == "lorentz" and operation not in ("from_features", "from_poincare", "from_space")
    )

    def vectors(*shape: int) -> np.ndarray:
        return (rng.random((*shape, dim), np.float32) - 0.5) * np.float32(1.7 / dim**0.5)

    def points(*shape: int) -> np.ndarray:
        x = vectors(*shape)
        return np.asarray(manifolds.lorentz.from_space(x, 1.0)) if on_hyperboloid else x

    def array(key: str) -> np.ndarray:
        if key in ("r", "t", "scale"):
            return rng.uniform(0.2, 0.8, () if key == "scale" else rows).astype(np.float32)
        if key == "offset":
            return rng.random(GROUP, np.float32)
        if key in ("m", "ideals") or (key in ("p", "a") and "mlr" in name):
            return vectors(GROUP)
        if operation.endswith(("midpoint", "mean")):
            return points(rows // GROUP, GROUP)
        if key == "y" and "pairwise" in name:
            return points(GROUP)
        return vectors(rows) if key == "ideal" else points(rows)

    keys = inspect.signature(function).parameters
    return {key: array(key) for key in keys if key not in ("c", "key", "weights", "shape")}


def jax_work(function: Callable, arrays: list[np.ndarray], cotangent: Any) -> timing.Work:
    def both(cotangent: jax.Array, *arrays: jax.Array) -> tuple:
        value, pull = jax.vjp(function, *arrays)
        return value, pull(cotangent.reshape(value.shape))

    if cotangent is None:
        return timing.jax_work(function, *arrays)
    return timing.jax_work(both, cotangent, *arrays)


def torch_work(function: Callable, arrays: list[np.ndarray], cotangent: Any) -> timing.Work:
    device = timing.torch_device()
    tensors = [torch.tensor(a, device=device, requires_grad=cotangent is not None) for a in arrays]
    if cotangent is None:
        return timing.torch_work(lambda: function(*tensors))
    back = torch.tensor(cotangent, device=device)
    return timing.torch_work(
        lambda: torch.autograd.grad(function(*tensors), tensors, back, allow_unused=True)
    )


def measure(name: str, size: str, ours: Callable[[], timing.Work], others: dict) -> Cell:
    start = time.perf_counter()
    work = ours()
    work.run()
    first_call = time.perf_counter() - start
    seconds = timing.best_seconds({"hyperjax": work} | others, budget=0.03, least=5)
    return Cell(name, size, first_call, seconds)


def copy_work(arrays: Any) -> timing.Work:
    return timing.jax_work(lambda arrays: jax.tree.map(jnp.copy, arrays), arrays)


def operation_cells(name: str, function: Callable, rows: int, dim: int) -> Iterator[Cell]:
    arrays = list(draw(name, function, rows, dim).values())

    def ours(*arrays: jax.Array) -> jax.Array:
        key = [jax.random.key(0)] * name.endswith("sample")
        return function(*key, *arrays, *[peers.C] * (name != "poincare.clip"))

    result = jax.eval_shape(functools.partial(ours), *arrays)
    cotangents = {name: None}
    if result.dtype != bool:
        cotangents[f"{name}, gradient"] = np.random.default_rng(1).random(result.shape, np.float32)
    for label, cotangent in cotangents.items():
        others = {"copy": copy_work([*arrays, cotangent])}
        if name in peers.GEOOPT:
            others["geoopt"] = torch_work(peers.GEOOPT[name], arrays, cotangent)
        # Its Fréchet mean has no gradient.
        if name in peers.HYPERBOLIX and not label.endswith("frechet_mean, gradient"):
            others["hyperbolix"] = jax_work(peers.HYPERBOLIX[name], arrays, cotangent)
        work = functools.partial(jax_work, ours, arrays, cotangent)
        yield measure(label, f"{rows:,} × {dim:,}", work, others)


def step_work(optimiser: Any, marked: Any, x: Any, gradient: Any) -> timing.Work:
    def step(x: Any, gradient: Any, state: Any) -> tuple:
        updates, state = optimiser.update(gradient, state, x)
        return optax.apply_updates(x, updates), state

    return timing.jax_work(step, x, gradient, optimiser.init(marked))


def optimiser_cells(name: str, options: dict, rows: int, dim: int) -> Iterator[Cell]:
    x, gradient = draw("poincare.dist", manifolds.poincare.dist, rows, dim).values()
    theirs, marked = peers.hyperbolix_optimiser(name, x, options)
    others = {
        "copy": copy_work([x, gradient, x]),
        "geoopt": timing.torch_work(peers.geoopt_step(name, x, gradient, options)),
        "hyperbolix": step_work(theirs, marked, x, gradient),
    }
    point, slope = optim.OnBall(x, peers.C), optim.OnBall(gradient, peers.C)
    ours = getattr(optim, name)(peers.RATE, **options)
    work = functools.partial(step_work, ours, jax.tree.map(np.zeros_like, point), point, slope)
    yield measure(name, f"{rows:,} × {dim:,}", work, others)


def span(values: list[float]) -> str:
    return "" if math.isnan(values[0]) else f"{min(values):.1f} to {max(values):.1f}"


def summary(name: str, cells: list[Cell]) -> list[str]:
    compared = [cell.speedup for cell in cells if not math.isnan(cell.speedup)] or [math.nan]
    return [
        name,
        f"{sum(cell.met for cell in cells)} of {len(cells)}",
        span(compared),
        "" if math.isnan(compared[0]) else f"{statistics.median(compared):.1f}",
        span([cell.copies for cell in cells]),
        f"{max(cell.first_call for cell in cells):.2f} s",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--dims", type=int, nargs="+", default=DIMS)
    options = parser.parse_args()
    timing.print_setting("torch", "geoopt", "hyperbolix")
    np.ones(31 * 2**20, np.uint8)  # Once it has freed a block this large, glibc reuses its memory.
    makers = {name: (operation_cells, function) for name, function in operations().items()}
    makers["riemannian_sgd"] = optimiser_cells, {"momentum": 0.9}
    makers["riemannian_adam"] = optimiser_cells, {}

    cells: list[Cell] = []

    def rows() -> Iterator[list[str]]:
        for name, (maker, subject) in makers.items():
            for dim in options.dims if re.search(options.pattern, name) else ():
                for count in FEW_ROWS, MANY_NUMBERS // dim:
                    for cell in maker(name, subject, count, dim):
                        cells.append(cell)
                        times = (cell.seconds.get(column) for column in columns)
                        yield [
                            cell.name,
                            cell.size,
                            *(timing.figure(t * 1e6) if t else "" for t in times),
                            f"{cell.first_call:.2f} s",
                            timing.verdict(cell.met),
                        ]
            jax.clear_caches()

    columns = "hyperjax", "geoopt", "hyperbolix", "copy"
    timing.print_table(["microseconds", "rows × dimension", *columns, "first call", ""], rows())
    groups = {name: [c for c in cells if c.name.split(",")[0] == name] for name in makers}
    groups |= {cell.size: [c for c in cells if c.size == cell.size] for cell in cells}
    timing.print_table(
        ["", "met", "times faster than the faster peer", "median", "copies", "slowest first call"],
        [summary(name, group) for name, group in (groups | {"all": cells}).items() if group],
    )


if __name__ == "__main__":
    main()
