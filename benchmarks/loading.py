"""The time and memory to open a data set, at two sizes: python benchmarks/loading.py [FILES]

The files are tiny, so that the figures show what each file costs besides decoding it. They are read
as a streamed data set is, from class folders and from a table of labels.
"""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import timing
from PIL import Image

from hyperjax import data
from hyperjax.data.images import loading

CLASSES = 100


def write_files(root: Path, count: int) -> None:
    rows = ["filename,label"]
    for index, image in enumerate(np.random.default_rng(0).integers(0, 256, (count, 8, 8), "u1")):
        (folder := root / f"class{index % CLASSES}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{index}.bmp")
        rows.append(f"{index},name of {folder.name}")
    (root.parent / "labels.csv").write_text("\n".join(rows))


def measure(path: str) -> list[str]:
    loading.RESIDENT_BYTES, cells = 0, []
    with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
        for _ in ("first", "second"):
            start = time.process_time()
            data.load_dataset(
                "", path, image_size=None, crop_fraction=1.0, validation_fraction=0.0, seed=0
            )
            cells.append(f"{time.process_time() - start:.2f} s")
    return [*cells, timing.megabytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)]


def main() -> None:
    fewest, rows = int(sys.argv[1]) if sys.argv[1:] else 5000, []
    for count in (fewest, 10 * fewest):
        with tempfile.TemporaryDirectory() as root:
            write_files(Path(root, "images"), count)
            for name, path in ("class folders", f"{root}/images"), ("a table", root):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    rows.append([name, f"{count:,}", *process.submit(measure, path).result()])
    timing.print_setting("pillow")
    header = ["labels from", "files", "CPU time, first start", "later starts", "peak memory"]
    timing.print_table(header, sorted(rows, key=lambda row: row[0], reverse=True))


if __name__ == "__main__":
    main()
