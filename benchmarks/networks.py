"""Fully hyperbolic ResNets beside their twins and peers: python benchmarks/networks.py [NAME ...]

A step is the gradient on one batch of 32 × 32 images, through a linear head, and an update by Adam.
Memory is XLA's count of temporaries, and for HypLL the tensors that it saves for the gradient.
Before any timing, our layers are compared with the peers' on the same weights.
"""

import sys
import time
from collections.abc import Callable

import flax.linen as nn
import jax
import numpy as np
import optax
import peer_layers
import timing
import torch
from flax import nnx
from peer_networks import Hyperbolix, HypLL

from hyperjax.cli.launch import use_huge_pages
from hyperjax.models import ResNet, Training
from hyperjax.models.hyperbolic_resnet import LorentzResNet, PoincareResNet

CLASSES = 100
CASES = {  # the backbone, and the size of a batch
    "poincare_resnet20": (PoincareResNet(20, "small", 8), 128),
    "lorentz_resnet18": (LorentzResNet(18, "small", 64), 32),
}


class Classifier(nn.Module):
    backbone: nn.Module

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        training = Training(jax.random.split(jax.random.key(0), len(images)))
        return nn.Dense(CLASSES)(self.backbone(images, training))


def jax_step(apply: Callable, params: dict, statistics: dict, *batch: np.ndarray) -> timing.Work:
    adam = optax.adam(1e-3)

    def loss(params: dict, statistics: dict, images: jax.Array, labels: jax.Array) -> tuple:
        logits, statistics = apply(params, statistics, images)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), statistics

    def step(params: dict, moments: optax.OptState, *rest: jax.Array) -> tuple:
        gradients, statistics = jax.grad(loss, has_aux=True)(params, *rest)
        updates, moments = adam.update(gradients, moments)
        return optax.apply_updates(params, updates), moments, statistics

    return timing.jax_work(step, params, adam.init(params), statistics, *batch)


def ours(backbone: nn.Module, images: np.ndarray, labels: np.ndarray) -> Callable[[], timing.Work]:
    model = Classifier(backbone)
    statistics = jax.jit(model.init)(jax.random.key(0), images[:2])
    params = statistics.pop("params")

    def apply(params: dict, statistics: dict, images: jax.Array) -> tuple:
        return model.apply({"params": params} | statistics, images, mutable="batch_stats")

    return lambda: jax_step(apply, params, statistics, images, labels)


def hyperbolix(model: nnx.Module, *batch: np.ndarray) -> Callable[[], timing.Work]:
    graph, params, statistics = nnx.split(model, nnx.Param, ...)

    def apply(params: dict, statistics: dict, images: jax.Array) -> tuple:
        model = nnx.merge(graph, params, statistics, copy=True)
        return model(images), nnx.state(model, nnx.BatchStat)

    return lambda: jax_step(apply, params, statistics, *batch)


def hypll(model: HypLL, images: np.ndarray, labels: np.ndarray) -> Callable[[], timing.Work]:
    device, saved = timing.torch_device(), {}
    x = torch.tensor(images, device=device).permute(0, 3, 1, 2).contiguous()
    y, model = torch.tensor(labels, device=device), model.to(device)
    # Every weight is Euclidean, and some are wrapped in HypLL's own tensor type.
    weights = [getattr(weight, "tensor", weight) for weight in model.parameters()]
    adam = torch.optim.Adam([weight for weight in weights if weight.requires_grad], 1e-3)

    def step() -> None:
        adam.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        adam.step()

    def note(tensor: torch.Tensor) -> torch.Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        step()
    return lambda: timing.torch_work(step)._replace(temporary=sum(saved.values()))


def measure(name: str) -> None:
    (backbone, count), random = CASES[name], np.random.default_rng(0)
    batch = (
        random.standard_normal((count, 32, 32, 3), np.float32),
        random.integers(0, CLASSES, count),
    )
    shape, kind = (backbone.depth, backbone.width, backbone.c, CLASSES), name.split("_")[0]
    makers = {
        "hyperjax": ours(backbone, *batch),
        "its Euclidean twin": ours(ResNet(backbone.depth, "small", backbone.width), *batch),
        "hyperbolix": hyperbolix(Hyperbolix(kind, *shape), *batch),
    }
    if kind == "poincare":
        makers["HypLL"] = hypll(HypLL(*shape), *batch)
    else:
        makers["hyperbolix, on space alone"] = hyperbolix(Hyperbolix("space", *shape), *batch)
    works, compiling = {}, {}
    for contender, make in makers.items():
        start, works[contender] = time.perf_counter(), make()
        compiling[contender] = time.perf_counter() - start
    seconds = timing.best_seconds(works, budget=6, least=3)
    timing.print_table(
        [f"{name}, batch {count}", "step", "over ours", "memory", "tracing and compiling"],
        [
            [
                contender,
                timing.milliseconds(seconds[contender]),
                f"{seconds[contender] / seconds['hyperjax']:.2f}",
                timing.megabytes(work.temporary),
                f"{compiling[contender]:.0f} s",
            ]
            for contender, work in works.items()
        ],
    )


def main() -> None:
    use_huge_pages()
    timing.print_setting("flax", "torch", "hypll", "hyperbolix")
    peer_layers.compare()
    for name in sys.argv[1:] or CASES:
        measure(name)


if __name__ == "__main__":
    main()
