"""Reading TFDS data from a mock bucket that delays each request, beside decoding the same images.

    python benchmarks/bucket.py PHOTOS [--images 4096] [--files 4] [--latency 0.03]

The records repeat the JPEG files under PHOTOS. The bucket is the tests' emulator on loopback, so
this needs the `dev` extra. Each start is a new process. Times are by the clock, and include the
emulator's own work if it has no core to itself.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "data"))

from mock_bucket import MockBucket
from tfds_files import write_prepared

from hyperjax import data
from hyperjax.data.feeds.streaming import streamed_feed
from hyperjax.data.images.views import CentreCrop
from hyperjax.data.sources.tfds import datasets as tfds

BATCH_SIZE = 64
STEPS = 16


def start(folder: str) -> tuple[float, float]:
    """Seconds until training could read any image, and then the images decoded a second."""
    import gcsfs  # noqa: F401 (so that imports are not timed)
    import tensorflow_datasets.core.read_only_builder  # noqa: F401

    began = time.perf_counter()
    pictures, labels, names, *_ = tfds.read_labelled("photos", folder)[0]["train"]
    pictures.fetch()
    ready = time.perf_counter() - began

    split = data.Split(data.LazyImages(pictures, CentreCrop((224, 224, 3), 0.875)), labels, names)
    feed = streamed_feed(split, data.Augmentation(resized_crop=True), BATCH_SIZE, 0, workers=0)
    with contextlib.closing(feed.inputs(0)) as stream:
        next(stream)
        began = time.perf_counter()
        for _ in range(STEPS):
            next(stream)
        return ready, STEPS * BATCH_SIZE / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("--images", type=int, default=4096)
    parser.add_argument("--files", type=int, default=4)
    parser.add_argument("--latency", type=float, default=0.03, help="seconds for each request")
    args = parser.parse_args()
    files = [f for f in sorted(args.photos.rglob("*")) if f.suffix.lower() in (".jpg", ".jpeg")]
    if not files:
        parser.error(f"there are no JPEG files under {args.photos}")
    photos = itertools.cycle([file.read_bytes() for file in files[: args.images]])
    rows = [(next(photos), index % 2) for index in range(args.images)]

    with tempfile.TemporaryDirectory() as root, MockBucket() as bucket:
        local = Path(root, "tfds")
        write_prepared(local, "photos", {"train": rows}, shards=args.files, label=["a", "b"])
        bucket.upload(local, "tfds")
        bucket.latency = args.latency
        os.environ.update(bucket.environment(Path(root)))
        print(f"{args.images:,} images, {sum(len(photo) for photo, _ in rows) / 1e6:.0f} MB")
        print("| Start | Requests | Time to read | Read, images/s | Decoded, images/s |")
        print("|---|---|---|---|---|")
        for title, machine, folder in [
            ("The first", "a", "gs://mock/tfds"),
            ("On a new machine", "b", "gs://mock/tfds"),
            ("Again on that machine", "b", "gs://mock/tfds"),
            ("The first, from a local disk", "c", str(local)),
        ]:
            os.environ["XDG_CACHE_HOME"] = str(Path(root, machine))
            bucket.requests.clear()
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds, decoded = process.submit(start, folder).result()
            reading = f"{len(bucket.requests)} | {seconds:.1f} s | {args.images / seconds:,.0f}"
            print(f"| {title} | {reading} | {decoded:.0f} |")


if __name__ == "__main__":
    main()
