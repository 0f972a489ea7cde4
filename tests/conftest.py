import gc
import json
import os
import socket
import subprocess
import sys
import time
import tracemalloc  # noqa: F401 (pytest may import it while TFDS has made all imports lazy)
from pathlib import Path

import jax
import numpy as np
import pytest

from hyperjax import convolution

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
gc.set_threshold(100_000, 20, 100)  # Tracing makes many small objects, and few of them cycles.

ROOT = Path(__file__).parent.parent


def pytest_collection_modifyitems(items):
    """Tests that start a command, several hosts or a bucket's server belong to `make test-slow`."""
    for item in items:
        if {"command", "host_flags", "bucket"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """All workers and their child processes share one cache, which is not the user's."""
    own = tmp_path_factory.getbasetemp()
    cache = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache"
    os.environ["XDG_CACHE_HOME"] = str(cache)
    os.environ["JAX_PLATFORMS"] = "cpu"
    jax.config.update("jax_compilation_cache_dir", str(cache / "programs"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


@pytest.fixture(scope="module")
def quick_compilation():
    """For tiny training runs, which spend nearly all their time in XLA's optimisers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
        jax.config.update("jax_disable_most_optimizations", True)
        yield
        jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="module")
def fast_convolutions():
    """Small layers too take the CPU's own algorithms."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolution.choice, "_LEAST_PRODUCTS", 0)
        patch.setattr(convolution.winograd, "_KERNEL_COST", 1)
        convolution.convolve.clear_cache()
        yield
    convolution.convolve.clear_cache()


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    """Three classes of noisy 8 × 8 images: 96 to train on, and an odd 37 to test."""
    folder, random = tmp_path_factory.mktemp("tiny"), np.random.default_rng(0)
    for split, count in (("train", 96), ("test", 37)):
        label = np.arange(count) % 3
        image = random.integers(0, 180, (count, 8, 8, 3)) + 70 * np.eye(3)[label, None, None]
        np.savez(folder / f"{split}.npz", image=image.astype(np.uint8), label=label)
    return folder


@pytest.fixture(scope="session")
def tiny_settings(tiny_data):
    """A run with everything that could depend on devices: augmentation, dropout and BatchNorm."""
    return {
        "data.path": str(tiny_data),
        "augment.flip": True,
        "augment.pad": 1,
        "model.backbone": "wrn-10-1",
        "model.dropout": 0.3,
        "train.batch_size": 8,
        "train.steps": 60,
        "train.learning_rate": 0.003,
        "train.groups.head.learning_rate": 0.01,  # At higher rates, rounding errors soon grow.
        "train.checkpoint_every": 5,
        "train.log_every": 1,
    }


class Command:
    """One of the project's scripts, running as a process of its own."""

    def __init__(self, script, *flags, settings=None, devices=1, cwd=None):
        flags += tuple(f"--config.{key}={value}" for key, value in (settings or {}).items())
        self.process = subprocess.Popen(
            [sys.executable, ROOT / script, *flags],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)},
            cwd=cwd,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self, status=0):
        """Its output, once it has ended with `status` and no traceback."""
        output, _ = self.process.communicate(timeout=400)
        assert self.process.returncode == status, output
        assert "Traceback" not in output, output
        return output

    def signal_when(self, condition, number):
        while not condition():
            assert self.process.poll() is None, self.process.stdout.read()
            time.sleep(0.002)
        self.process.send_signal(number)


@pytest.fixture(scope="session")
def command():
    started = []

    def start(*args, **kwargs):
        started.append(Command(*args, **kwargs))
        return started[-1]

    yield start
    for leftover in started:
        leftover.process.kill()


@pytest.fixture(scope="session")
def read():
    """Parse a run's JSON or JSON-lines file; or with "loss", list its logged losses."""

    def read(workdir, name):
        if name == "loss":
            return [row["loss"] for row in read(workdir, "metrics.jsonl") if "loss" in row]
        text = (workdir / name).read_text()
        return list(map(json.loads, text.splitlines())) if name[-1] == "l" else json.loads(text)

    return read


@pytest.fixture(scope="session")
def host_flags():
    """Makes the flags of two hosts that meet on loopback."""

    def host_flags():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}"
        return [(address, "--num_processes=2", f"--process_id={host}") for host in (0, 1)]

    return host_flags
