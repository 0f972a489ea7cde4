"""With an accelerator's settings, the devices never wait for the host."""

import threading

import chex
import jax
import numpy as np
import pytest

from hyperjax import parallel
from hyperjax.config import default_config, override
from hyperjax.data.feeds import batches
from hyperjax.experiment import load, train, train_and_evaluate
from hyperjax.training import checkpoints, loop

pytestmark = pytest.mark.usefixtures("quick_compilation")

STEPS = 80


def size(tree):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


@pytest.fixture
def config(tiny_data, monkeypatch):
    monkeypatch.setattr(parallel, "on_accelerator", lambda: True)
    settings = {
        "data.path": str(tiny_data),
        "data.image_size": 20,
        "model.backbone": "conv4",
        "model.width": 8,
        "model.dtype": "float32",
        "train.steps": STEPS,
        "train.batch_size": 8,
    }
    return lambda changes=None: override(default_config(), settings | (changes or {}))


@pytest.fixture
def events(monkeypatch):
    """In order, what the loop's thread does: ("put" or "get", bytes), or ("step", None)."""
    events, is_looping = [], []

    def note(kind, amount=None):
        if is_looping and threading.current_thread() is threading.main_thread():
            events.append((kind, amount))

    def put(tree, *args, real=jax.device_put, **kwargs):
        if on_host := [leaf for leaf in jax.tree.leaves(tree) if not isinstance(leaf, jax.Array)]:
            note("put", size(on_host))
        return real(tree, *args, **kwargs)

    def get(tree, real=jax.device_get):
        note("get", size(tree))
        return real(tree)

    def send(results, real=parallel.send):
        note("step")
        return real(results)

    def run_steps(*args, **kwargs):
        is_looping.append(True)
        yield from loop.run_steps(*args, **kwargs)
        is_looping.clear()

    monkeypatch.setattr(jax, "device_put", put)
    monkeypatch.setattr(jax, "device_get", get)
    monkeypatch.setattr(parallel, "send", send)
    monkeypatch.setattr(train, "run_steps", run_steps)
    return events


def queued_at_each_read(events):
    """How many dispatches the devices have before them, besides the one that the host awaits."""
    queued = np.cumsum([{"step": 1, "get": -1, "put": 0}[kind] for kind, _ in events])
    return [int(count) for count, (kind, _) in zip(queued, events, strict=True) if kind == "get"]


def test_only_metrics_leave_the_devices_until_the_last_step(config, events, tmp_path, read):
    compiled = []

    def note(event, seconds, **_):
        if event.endswith("jaxpr_to_mlir_module_duration") and events:
            compiled.append((threading.current_thread() is threading.main_thread(), len(events)))

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        train_and_evaluate(config({"train.growth": ((0.5, 0.8),)}), tmp_path)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    weights = size(load(tmp_path).variables)
    *between, last = (amount for kind, amount in events if kind == "get")
    assert len(between) == STEPS // 10 - 1 and max(between) < 500 < weights < last
    first_step = events.index(("step", None))
    assert max(amount for kind, amount in events[first_step:] if kind == "put") < 1000
    assert min(queued_at_each_read(events)[:-1]) >= 1
    assert [row["step"] for row in read(tmp_path, "paths.jsonl")] == [*range(10, STEPS + 1, 10)]
    assert checkpoints.saved_steps(tmp_path / "checkpoints") == [STEPS]
    # The second size of image and the tracked embeddings compile in other threads, and only once.
    assert sum(not is_main for is_main, _ in compiled) == 2
    assert not [at for is_main, at in compiled if is_main and first_step < at < len(events)]


def test_saving_by_the_clock_stops_no_device_and_resumes_exactly(
    config, events, tmp_path, read, monkeypatch
):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 0)
    train_and_evaluate(config(), tmp_path)
    assert min(queued_at_each_read(events)[:-1]) >= 1
    whole, logs = load(tmp_path), [read(tmp_path, f"{name}.jsonl") for name in ("metrics", "paths")]
    earlier, last = checkpoints.saved_steps(tmp_path / "checkpoints")
    (tmp_path / f"checkpoints/{last}").rename(tmp_path / "last")
    assert train_and_evaluate(config(), tmp_path)[1]["resumed_from"] == earlier
    chex.assert_trees_all_equal(load(tmp_path).variables, whole.variables)
    assert [read(tmp_path, f"{name}.jsonl") for name in ("metrics", "paths")] == logs


def test_a_streamed_batch_reaches_the_devices_with_no_further_copy(config, tmp_path, monkeypatch):
    made, sent = [], []

    def streamed_feed(*args, real=batches.streamed_feed):
        feed = real(*args)
        return feed._replace(
            inputs=lambda step: (made.append(x[0]) or x for x in feed.inputs(step))
        )

    def put(tree, real=parallel.put):
        sent.extend(x for x in jax.tree.leaves(tree) if x.dtype == np.uint8 and x.shape[1] == 1)
        return real(tree)

    monkeypatch.setattr(batches, "fits_on_device", lambda *_: False)
    monkeypatch.setattr(batches, "streamed_feed", streamed_feed)
    monkeypatch.setattr(parallel, "put", put)
    train_and_evaluate(config({"train.steps": 3}), tmp_path)
    assert [np.shares_memory(*both) for both in zip(made, sent, strict=True)] == [True] * 3
