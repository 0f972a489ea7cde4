"""From the command to the end of its first dispatch: python benchmarks/startup.py [TRAIN_FLAGS]

The first run starts with an empty cache. The others find its compiled programs.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import timing

TRAIN = Path(__file__).parent.parent / "train.py"


def seconds_to_first_step(workdir: Path, cache: Path) -> float:
    flags = [*sys.argv[1:], f"--workdir={workdir}"]
    log, start = workdir / "metrics.jsonl", time.perf_counter()
    with subprocess.Popen(
        [sys.executable, TRAIN, *flags],
        env=os.environ | {"XDG_CACHE_HOME": str(cache)},
        stdout=subprocess.DEVNULL,
    ) as process:
        while not (log.exists() and log.stat().st_size):
            if process.poll() is not None:
                sys.exit("Training ended before its first step.")
            time.sleep(0.01)
        process.kill()
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        runs = [seconds_to_first_step(Path(folder, name), Path(folder)) for name in "abcd"]
    later = sorted(runs[1:])[1]
    print()
    timing.print_setting("flax")
    timing.print_table(
        ["first run", "later runs, median of 3"], [[f"{runs[0]:.1f} s", f"{later:.1f} s"]]
    )


if __name__ == "__main__":
    main()
