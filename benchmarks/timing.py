"""What the benchmarks share: fair timing, memory figures and the report."""

import importlib.metadata
import itertools
import math
import os
import platform
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

# A GPU is shared with PyTorch here, so JAX must not reserve most of it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


class Work(NamedTuple):
    """Something to time. `run` returns once its result is ready."""

    run: Callable[[], Any]
    memory: int | None = None  # Bytes of arguments, results and temporaries.
    temporary: int | None = None


def jax_work(function: Callable[..., Any], *arguments: Any) -> Work:
    """Compile `function` for these arguments, with XLA's analysis of its memory."""
    arguments = jax.device_put(arguments)
    compiled = jax.jit(function).lower(*arguments).compile()
    sizes: Any = compiled.memory_analysis()
    memory = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return Work(
        lambda: jax.block_until_ready(compiled(*arguments)), memory, sizes.temp_size_in_bytes
    )


def torch_device() -> str:
    """The PyTorch name of the kind of device that JAX is using."""
    return "cuda" if jax.default_backend() == "gpu" else "cpu"


def torch_work(function: Callable[[], Any]) -> Work:
    import torch

    torch.set_num_threads(cores())

    def run() -> None:
        function()
        if torch_device() == "cuda":
            torch.cuda.synchronize()

    return Work(run)


def best_seconds(
    works: Mapping[str, Work], budget: float = 2.0, least: int = 2
) -> dict[str, float]:
    """Each work's fastest of `least` runs or more, which on a CPU take about `budget` seconds.

    The works take turns, so that a busy spell on the machine falls on all of them.
    """
    turns = 10
    if jax.default_backend() != "cpu":  # Its runs are far shorter, and vary less.
        budget /= 15
    times: dict[str, list[float]] = {name: [] for name in works}
    for turn in range(1, turns + 1):
        for name, work in works.items():
            while sum(times[name]) < budget * turn / turns or len(times[name]) < min(turn, least):
                start = time.perf_counter()
                work.run()
                times[name].append(time.perf_counter() - start)
    return {name: min(seconds) for name, seconds in times.items()}


def milliseconds(seconds: float) -> str:
    return f"{figure(seconds * 1e3)} ms"


def megabytes(size: float | None) -> str:
    return "" if size is None else f"{figure(size / 1e6)} MB"


def figure(value: float) -> str:
    """Three significant digits, or all that come before the point."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value or 1)))}f}"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def speedup_target(name: str, speedup: float, target: float) -> list[str]:
    """A row of the table of targets."""
    wanted = "faster" if target == 1 else f"{target:g}× faster"
    return [name, wanted, f"{figure(speedup)}×", verdict(speedup >= target)]


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(row), "|", flush=True)
    print(flush=True)


def print_targets(rows: Iterable[Sequence[str]]) -> None:
    print_table(["beside", "target", "measured", ""], rows)


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def print_setting(*packages: str) -> None:
    """The hardware, and the versions of JAX and of `packages`."""
    hardware = jax.devices()[0].device_kind
    if jax.default_backend() == "cpu":
        info = Path("/proc/cpuinfo")
        model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
        hardware = f"{model[1] if model else platform.machine()}, CPU only, cores: {cores()}"
    versions = ", ".join(f"{p} {importlib.metadata.version(p)}" for p in ("jax", *packages))
    print(f"{hardware}; {versions}.\n", flush=True)
