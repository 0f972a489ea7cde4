"""Whole training steps, input pipeline included: python benchmarks/step.py [--torch] [--small]

It times the real training loop on random images, with the Poincaré head and with the linear one.
`--torch` adds PyTorch and ResNet-18 at 224 px, which are meant for one GPU. `--small` shrinks
everything, to check that the script runs.
"""

import argparse
import tempfile

import numpy as np
import timing
from random_data import write_images
from workloads import training_loop

from hyperjax import parallel
from hyperjax.cli.settings import load_config

LINEAR = "our linear head"
EAGER = "PyTorch float32, eager, geoopt"
COMPILED = "PyTorch bfloat16, torch.compile"


def compare(
    name: str, settings: dict[str, str], shape: tuple[int, int], classes: int, rivals: list[str]
) -> dict[str, float]:
    """How many times slower each rival is, on `shape[0]` images of `shape[1]` pixels a side."""
    count, size = shape
    steps = 200 if parallel.on_accelerator() else 1
    budget = 30 if count > 1000 else 1
    with tempfile.TemporaryDirectory() as folder:
        settings = settings | write_images(folder, count, size, classes)
        config = load_config(name, settings)[1]
        works = {"hyperjax": training_loop(config, steps)}
        for rival in rivals:
            if rival == LINEAR:
                works[rival] = training_loop(load_config(f"{name}:linear", settings)[1], steps)
            else:
                import torch_step

                kind = torch_step.eager if rival == EAGER else torch_step.compiled
                train = np.load(f"{folder}/train.npz")
                works[rival] = kind(config, train["image"], train["label"], steps)
    for work in works.values():  # compile
        work.run()
    seconds = {name: time / steps for name, time in timing.best_seconds(works, budget).items()}
    batch = config.train.batch_size
    timing.print_table(
        [f"{config.model.backbone}, {size} px, batch {batch}", "step", "images/s"],
        [[name, timing.milliseconds(t), timing.figure(batch / t)] for name, t in seconds.items()],
    )
    return {name: time / seconds["hyperjax"] for name, time in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch", action="store_true")
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    timing.print_setting("flax", *["torch", "geoopt"] * options.torch)
    small = {"train.batch_size": "4", "model.backbone": "wrn-10-1"} if options.small else {}
    rivals = [LINEAR, EAGER, COMPILED] if options.torch else [LINEAR]
    speedups = compare("cifar100", small, (100 if small else 50_000, 32), 100, rivals)
    overhead = 1 / speedups[LINEAR] - 1
    targets = [[LINEAR, "within 2%", f"{overhead:+.1%}", timing.verdict(overhead <= 0.02)]]
    if options.torch:
        settings = {"train.batch_size": "4"} if small else {}
        large = compare(
            "imagenet", settings, (1000, 32) if small else (4096, 224), 1000, [COMPILED]
        )
        targets += [
            timing.speedup_target(EAGER, speedups[EAGER], 4),
            timing.speedup_target(COMPILED, speedups[COMPILED], 1.2),
            timing.speedup_target(f"{COMPILED}, ResNet-18", large[COMPILED], 1),
        ]
    timing.print_targets(targets)


if __name__ == "__main__":
    main()
