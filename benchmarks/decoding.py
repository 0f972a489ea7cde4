"""Decoding and random crops beside PyTorch's DataLoader: python benchmarks/decoding.py FOLDER

FOLDER has class folders in train/ and val/, as Imagenette does. Each contender has one worker
process, and speed is images a second of CPU time over all processes. Both end with a batch that a
device can take: torchvision's in float32, and ours in bytes, which the device flips and normalises.
"""

import argparse
import itertools
from collections.abc import Iterator

import psutil
import timing
import torch
from streaming import BATCH_SIZE, WARM_UP, cpu_seconds
from torchvision import datasets
from torchvision.transforms import v2

from hyperjax import data
from hyperjax.data.feeds.streaming import streamed_feed

STEPS = 80


def ours(folder: str, size: int) -> Iterator:
    dataset = data.load_dataset(
        "", folder, image_size=size, crop_fraction=1.0, validation_fraction=0.0, seed=0
    )
    augmentation = data.Augmentation(flip=True, resized_crop=True)
    return streamed_feed(dataset.train, augmentation, BATCH_SIZE, seed=0, workers=1).inputs(0)


def theirs(folder: str, size: int) -> Iterator:
    """The transforms of torchvision's own recipe for ImageNet."""
    transforms = [
        v2.RandomResizedCrop(size),
        v2.RandomHorizontalFlip(),
        v2.PILToTensor(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    images = datasets.ImageFolder(f"{folder}/train", v2.Compose(transforms))
    sampler = torch.utils.data.RandomSampler(images, replacement=True, num_samples=10**7)
    yield from torch.utils.data.DataLoader(images, BATCH_SIZE, sampler=sampler, num_workers=1)


def images_per_second(stream: Iterator) -> float:
    list(itertools.islice(stream, WARM_UP))
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    start = cpu_seconds(processes)
    for _ in range(STEPS):
        next(stream)
    seconds = cpu_seconds(processes) - start
    stream.close()
    return STEPS * BATCH_SIZE / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder")
    parser.add_argument("--sizes", type=int, nargs="+", default=(128, 224))
    options = parser.parse_args()
    timing.print_setting("pillow", "grain", "torchvision")

    def row(size: int) -> list[str]:
        mine, other = (images_per_second(make(options.folder, size)) for make in (ours, theirs))
        return [str(size), f"{mine:.0f}", f"{other:.0f}", f"{mine / other:.2f}"]

    header = "crop", "hyperjax, images/s per core", "torchvision", "times faster"
    timing.print_table(header, map(row, options.sizes))


if __name__ == "__main__":
    main()
