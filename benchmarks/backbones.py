"""Every backbone beside eager PyTorch on a CPU: python benchmarks/backbones.py [CASE ... | sizes]

Ours is the real training loop, with augmentation and the hyperbolic head. PyTorch is channels
last, and has only a linear head and one fixed batch, which can only favour it. Inference and the
input gradient of an attack are timed on batches of the sizes that evaluation uses.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
import timing
import torch
import torch_models
from ml_collections import ConfigDict
from random_data import write_classes, write_images
from workloads import training_loop

from hyperjax.cli.launch import use_huge_pages
from hyperjax.cli.settings import load_config
from hyperjax.evaluation.robustness import attacked_per_device
from hyperjax.experiment.run.inference import images_per_device
from hyperjax.experiment.starting.start import prepare
from hyperjax.experiment.task import task_of


class Case(NamedTuple):
    config: str
    size: int
    channels: int
    steps: int  # in one timed run
    settings: tuple[tuple[str, str], ...] = ()


def with_batch(size: int, **model: str) -> tuple[tuple[str, str], ...]:
    return ("train.batch_size", str(size)), *((f"model.{k}", v) for k, v in model.items())


CASES = {
    "wrn-40-2": Case("cifar100", 32, 3, 2),
    "resnet18-32": Case("cifar100", 32, 3, 2, with_batch(128, backbone="resnet18")),
    "resnet18-224": Case("imagenet", 224, 3, 2, with_batch(32)),
    "conv4": Case("omniglot", 28, 1, 20),
    "lenet": Case("mnist", 28, 1, 100),
    "speednet": Case("cifar100_fast", 32, 3, 2),
    # No training step was tuned on these.
    "wrn-16-4-48": Case("cifar100", 48, 3, 2, with_batch(50, backbone="wrn-16-4")),
    "resnet18-100": Case("imagenet", 100, 3, 2, with_batch(100)),
    "conv4-84": Case("cub", 84, 3, 3),
}
# Training steps alone, at sizes from 32 to 256 pixels, with 2¹⁸ pixels or so in a batch.
SIZES = {
    f"{backbone}@{size}": Case(
        "imagenet", size, 3, 2, with_batch(max(2**18 // size**2, 8), backbone=backbone, **model)
    )
    for backbone, sizes, model in [
        ("resnet18", (32, 64, 128, 256), {}),
        ("resnet20", (32,), {"stem": "small", "width": "8"}),
        ("resnet20", (96,), {"stem": "small", "width": "16"}),  # PyTorch crashes at width 8.
        ("conv4", (32, 84, 256), {}),
        ("wrn-10-2", (64, 192), {}),
    ]
    for size in sizes
}
CLASSES = 100


def ours(config: ConfigDict, steps: int, images: np.ndarray) -> list[Callable[[], timing.Work]]:
    plan = prepare(config)
    network, variables = (
        plan.network,
        jax.device_put(plan.first_variables()),
    )

    attacked = attacked_per_device(*images.shape[1:3])

    def score(variables: dict, images: jax.Array) -> jax.Array:
        outputs = network.apply(variables, images)
        return (outputs.embeddings if outputs.logits is None else outputs.logits)[:, 0].sum()

    return [
        lambda: training_loop(config, steps),
        lambda: timing.jax_work(network.apply, variables, images),
        lambda: timing.jax_work(jax.grad(score, 1), variables, images[:attacked]),
    ]


def theirs(config: ConfigDict, steps: int, images: np.ndarray) -> list[timing.Work]:
    body, dim = torch_models.backbone(config.model, images.shape[1:])
    model = torch.nn.Sequential(body, torch.nn.Linear(dim, CLASSES))
    model = model.to(memory_format=torch.channels_last)
    learned = [p for p in model.parameters() if p.requires_grad]
    kind = torch.optim.Adam if config.train.optimizer == "adam" else torch.optim.SGD
    options = {} if kind is torch.optim.Adam else {"momentum": 0.9, "nesterov": True}
    optimizers: list[torch.optim.Optimizer] = []
    if config.train.optimizer == "muon":
        optimizers.append(torch_models.Muon([p for p in learned if p.ndim == 4], 1e-3))
        learned = [p for p in learned if p.ndim < 4]
    optimizers.append(kind(learned, 1e-3, fused=True, **options))
    batch = torch.rand(task_of(config).images_per_step, *images.shape[1:]).permute(0, 3, 1, 2)
    labels, x = torch.randint(CLASSES, batch.shape[:1]), torch.tensor(images).permute(0, 3, 1, 2)

    def train() -> None:
        model.train()
        for _ in range(steps):
            model.zero_grad()
            torch.nn.functional.cross_entropy(model(batch), labels).backward()
            for optimizer in optimizers:
                optimizer.step()

    def infer() -> None:
        with torch.no_grad():
            model.eval()(x)

    def attack() -> None:
        leaf = x[: attacked_per_device(*x.shape[2:])].detach().requires_grad_()
        torch.autograd.grad(model.eval()(leaf)[:, 0].sum(), leaf)

    return [timing.Work(work) for work in (train, infer, attack)]


def measure(name: str, case: Case, folder: str) -> list[str]:
    config = load_config(case.config, {})[1]
    if config.task == "fewshot":
        settings = write_classes(folder, 16, case.size, config.fewshot.train_way, case.channels)
    else:
        settings = write_images(folder, 2 * CLASSES, case.size, CLASSES, case.channels)
    config = load_config(case.config, settings | dict(case.settings))[1]
    shape = images_per_device(case.size, case.size), case.size, case.size, case.channels
    images = np.random.default_rng(0).random(shape, np.float32)
    row = [name, str(task_of(config).images_per_step)]
    both = ours(config, case.steps, images), theirs(config, case.steps, images)
    for make, rival, steps in zip(*both, (case.steps, 1, 1), strict=True):
        if name in SIZES and steps == 1:
            return row
        started = time.perf_counter()
        work = make()
        work.run()
        first = time.perf_counter() - started
        seconds = timing.best_seconds({"ours": work, "theirs": rival}, 3 if steps > 1 else 1, 3)
        mine, other = (timing.figure(1e3 * each / steps) for each in seconds.values())
        speedup = seconds["theirs"] / seconds["ours"]
        row += [f"{mine} / {other} ms, **{speedup:.2f}×**", f"{first - seconds['ours']:.0f} s"]
    return row


def main() -> None:
    use_huge_pages()  # for PyTorch too
    timing.print_setting("flax", "torch")

    def rows() -> Iterator[list[str]]:
        for name in SIZES if sys.argv[1:] == ["sizes"] else sys.argv[1:] or CASES:
            with tempfile.TemporaryDirectory() as folder:
                yield measure(name, (CASES | SIZES)[name], folder)

    kinds = "training step", "inference", "attack gradient"
    header = [cell for kind in kinds for cell in (f"{kind}: ours / PyTorch", "first call adds")]
    timing.print_table(["case", "batch", *header], rows())


if __name__ == "__main__":
    main()
