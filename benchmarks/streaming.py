"""Speed and memory of streamed class folders, at some number of images and at ten times as many.

    python benchmarks/streaming.py PHOTOS [--images 20000] [--workers 1] [--steps 40]

The data sets are links to the JPEG files under PHOTOS, so they take no space, and every read comes
from the operating system's cache. Speed is images a second of CPU time, over this process and its
workers, which other load on the machine hardly changes. Memory is their peak resident size.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from hyperjax import data

BATCH_SIZE = 64
CLASSES = 100
WARM_UP = 4


def link_classes(folder: Path, photos: list[Path], count: int) -> None:
    for index, photo in zip(range(count), itertools.cycle(photos)):
        (class_folder := folder / f"n{index % CLASSES:08}").mkdir(parents=True, exist_ok=True)
        (class_folder / f"{class_folder.name}_{index}.JPEG").symlink_to(photo)


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure(root: str, workers: int, steps: int) -> str:
    start = time.process_time()
    dataset = data.load_dataset(
        "", root, image_size=224, crop_fraction=0.875, validation_fraction=0.0, seed=0
    )
    augmentation = data.Augmentation(flip=True, resized_crop=True)
    feed = data.batch_feed(
        dataset.train, augmentation, batch_size=BATCH_SIZE, seed=0, workers=workers
    )
    loading = time.process_time() - start
    if feed.resident:
        raise SystemExit("So few images stay on the device. Raise --images.")
    with contextlib.closing(feed.inputs(0)) as stream:
        for _ in range(WARM_UP):
            next(stream)
        processes = [psutil.Process(), *psutil.Process().children()]
        start, main, others = cpu_seconds(processes), 0, 0
        for _ in range(steps):
            next(stream)
            sizes = [process.memory_info().rss // 10**6 for process in processes]
            main, others = max(main, sizes[0]), max(others, sum(sizes[1:]))
        speed = steps * BATCH_SIZE / (cpu_seconds(processes) - start)
    count = len(dataset.train.labels)
    return f"| {count:,} | {loading:.0f} s | {speed:.0f} | {main} MB | {others} MB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--steps", type=int, default=40)
    args = parser.parse_args()
    files = sorted(args.photos.resolve().rglob("*"))
    if not (photos := [file for file in files if file.suffix.lower() in (".jpg", ".jpeg")]):
        parser.error(f"there are no JPEG files under {args.photos}")

    print("| Images | CPU time to load | Images/s per core | Main process | Workers |")
    print("|---|---|---|---|---|")
    for count in (args.images, 10 * args.images):
        fresh_process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with tempfile.TemporaryDirectory() as root, fresh_process:
            link_classes(Path(root, "train"), photos, count)
            link_classes(Path(root, "val"), photos, CLASSES)
            print(fresh_process.submit(measure, root, args.workers, args.steps).result())


if __name__ == "__main__":
    main()
