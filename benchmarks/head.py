"""The Poincaré head beside a linear layer and the peers: python benchmarks/head.py

Each head takes Euclidean features to a mean cross-entropy, and returns the gradients of its
parameters and of the features. All matrix products are in full float32.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import geoopt
import jax
import numpy as np
import optax
import timing
import torch
from flax import nnx
from hyperbolix.manifolds import Poincare
from hyperbolix.nn_layers import HypRegressionPoincare, HypRegressionPoincarePP
from hypll.manifolds.poincare_ball.math import diffgeom, linalg

from hyperjax.manifolds import poincare
from hyperjax.nn import PoincareMLR

SMALL, MEDIUM, LARGE = (128, 100, 128), (256, 1000, 512), (1024, 21841, 512)
# These two build several arrays of batch × classes × dim.
CUBIC = ("geoopt", "hyperbolix HypRegressionPoincare")
MEMORY_LIMIT = 8e9


def jax_head(apply: Callable[..., Any], params: Any, x: np.ndarray, y: np.ndarray) -> timing.Work:
    def loss(params: Any, x: jax.Array, y: jax.Array) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(apply(params, x), y).mean()

    return timing.jax_work(jax.value_and_grad(loss, (0, 1)), params, x, y)


def linen_head(layer: nn.Module, x: np.ndarray, y: np.ndarray) -> timing.Work:
    return jax_head(layer.apply, jax.jit(layer.init)(jax.random.key(0), x), x, y)


def hyperbolix_head(kind: type, classes: int, x: np.ndarray, y: np.ndarray) -> timing.Work:
    layer = kind(Poincare(), x.shape[1], classes, rngs=nnx.Rngs(0), input_space="tangent")
    graph, params = nnx.split(layer)
    return jax_head(lambda p, x: nnx.merge(graph, p)(poincare.clip(x, 1.0), 1.0), params, x, y)


def torch_head(
    apply: Callable[..., Any], shapes: list[tuple[int, ...]], x: np.ndarray, y: np.ndarray
) -> timing.Work:
    device = timing.torch_device()
    params = [(0.02 * torch.randn(shape, device=device)).requires_grad_() for shape in shapes]
    features = torch.tensor(x, device=device, requires_grad=True)
    labels = torch.tensor(y, device=device)

    def step() -> None:
        clipped = features / features.norm(dim=-1, keepdim=True).clamp_min(1)
        loss = torch.nn.functional.cross_entropy(apply(clipped, *params), labels)
        torch.autograd.grad(loss, [features, *params])

    return timing.torch_work(step)


def heads(batch: int, classes: int, dim: int) -> dict[str, timing.Work]:
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(batch, dim)).astype(np.float32), rng.integers(classes, size=batch)
    ball = geoopt.PoincareBall().to(timing.torch_device())
    c = torch.ones((), device=timing.torch_device())

    def geoopt_logits(v: torch.Tensor, p: torch.Tensor, a: torch.Tensor) -> torch.Tensor:
        return 2 * ball.dist2plane(ball.expmap0(v)[:, None], p, a, signed=True, scaled=True)

    def hypll_logits(v: torch.Tensor, z: torch.Tensor, r: torch.Tensor) -> torch.Tensor:
        return linalg.poincare_hyperplane_dists(diffgeom.expmap0(v, c), z, r, c)

    works = {
        "linear": linen_head(nn.Dense(classes), x, y),
        "hyperjax": linen_head(PoincareMLR(classes), x, y),
        "hyperbolix HypRegressionPoincarePP": hyperbolix_head(
            HypRegressionPoincarePP, classes, x, y
        ),
        "HypLL": torch_head(hypll_logits, [(dim, classes), (classes,)], x, y),
    }
    needed = 12 * 4 * batch * classes * dim
    if needed > MEMORY_LIMIT:
        print(f"Skipped {' and '.join(CUBIC)}: each would need about {needed / 1e9:.0f} GB.\n")
        return works
    return works | {
        CUBIC[0]: torch_head(geoopt_logits, [(classes, dim)] * 2, x, y),
        CUBIC[1]: hyperbolix_head(HypRegressionPoincare, classes, x, y),
    }


def report(size: tuple[int, int, int]) -> None:
    works = heads(*size)
    seconds = timing.best_seconds(works, budget={SMALL: 0.3, MEDIUM: 1.5, LARGE: 4.0}[size])
    timing.print_table(
        [" × ".join(map(str, size)), "time", "memory", "of which temporary"],
        [
            [name, timing.milliseconds(seconds[name]), *map(timing.megabytes, work[1:])]
            for name, work in works.items()
        ],
    )
    targets = []
    if size != SMALL:
        time = seconds["hyperjax"] / seconds["linear"]
        memory = (works["hyperjax"].memory or 0) / (works["linear"].memory or 0)
        for what, ratio, limit in ("time", time, 1.5), ("memory", memory, 2):
            target = f"at most {limit}× its {what}"
            targets.append(["linear", target, f"{ratio:.2f}×", timing.verdict(ratio <= limit)])
    factor = 100 if jax.default_backend() == "cpu" else 10
    for name in list(works)[2:]:
        if name not in CUBIC or size == MEDIUM:
            speedup = seconds[name] / seconds["hyperjax"]
            targets.append(timing.speedup_target(name, speedup, factor if name in CUBIC else 1))
    timing.print_targets(targets)


def main() -> None:
    jax.config.update("jax_default_matmul_precision", "highest")
    timing.print_setting("flax", "torch", "geoopt", "hypll", "hyperbolix")
    for size in SMALL, MEDIUM, LARGE:
        report(size)


if __name__ == "__main__":
    main()
