"""`train.py` as real processes: interrupted, resumed, and on other devices and hosts."""

import resource
import shutil
import signal
from types import SimpleNamespace

import chex
import numpy as np
import pytest

from hyperjax.experiment import load

pytestmark = pytest.mark.usefixtures("quick_compilation")

ROUNDING = {"rtol": 2e-4}


@pytest.fixture(scope="module")
def train(command, tiny_settings):
    def start(workdir, *flags, changes=None, **options):
        settings = tiny_settings | (changes or {})
        return command("train.py", f"--workdir={workdir}", *flags, settings=settings, **options)

    return start


@pytest.fixture(scope="module")
def reference(train, tmp_path_factory):
    """An uninterrupted run on one device."""
    workdir = tmp_path_factory.mktemp("reference")
    output = train(workdir).finish()
    assert "images/s" in output and "Test accuracy" in output
    assert "3 classes: '0', '1', '2'" in output and "test: 37 images" in output
    assert all(line.isprintable() and line and "|" not in line for line in output.split("\n")[:-1])
    return workdir


def logged(workdir, steps):
    path = workdir / "metrics.jsonl"
    return lambda: path.exists() and path.read_text().count("\n") >= steps


def saving(workdir, after):
    return lambda: logged(workdir, after)() and any(workdir.glob("checkpoints/*tmp*"))


@pytest.fixture(scope="module")
def moved(train, host_flags, tmp_path_factory):
    """Two hosts get SIGTERM on one; four devices go on; then two hosts lose one.

    JAX may take 100 s to give up on the lost host, so the last test is the one that waits.
    """
    workdir = tmp_path_factory.mktemp("moved")
    leader, other = (train(workdir, *flags, devices=2) for flags in host_flags())
    other.signal_when(logged(workdir, 6), signal.SIGTERM)
    outputs = leader.finish(143), other.finish(143)
    stopped = shutil.copytree(workdir, tmp_path_factory.mktemp("stopped") / "run")

    alone = train(workdir, devices=4)
    alone.signal_when(logged(workdir, load(workdir).step + 5), signal.SIGTERM)
    alone.finish(143)

    survivor, other = (train(workdir, *flags, devices=2) for flags in host_flags())
    other.signal_when(logged(workdir, load(workdir).step + 10), signal.SIGKILL)
    return SimpleNamespace(outputs=outputs, stopped=stopped, survivor=survivor, workdir=workdir)


def test_sigterm_to_one_host_saves_and_stops_both(moved, read):
    leader, other = moved.outputs
    assert "Stopped by SIGTERM" in leader
    assert "loss" not in other
    assert load(moved.stopped).step == len(read(moved.stopped, "loss"))


def test_a_run_survives_every_kind_of_interruption_bit_for_bit(train, reference, tmp_path, read):
    for number, moment, status in [
        (signal.SIGKILL, saving(tmp_path, after=10), -signal.SIGKILL),
        (signal.SIGINT, logged(tmp_path, 21), -signal.SIGINT),
    ]:
        run = train(tmp_path)
        run.signal_when(moment, number)
        output = run.finish(status)
    stopped_at = len(read(tmp_path, "loss"))
    assert f"Stopped by SIGINT and saved at step {stopped_at}" in output
    assert not (tmp_path / "results.json").exists()

    piped = train(tmp_path)  # as into `tee`, which Ctrl-C ends at once
    piped.process.stdout.close()
    piped.signal_when(logged(tmp_path, stopped_at + 6), signal.SIGINT)
    assert piped.process.wait() == -signal.SIGINT
    stopped_at = len(read(tmp_path, "loss"))

    train(tmp_path).finish()
    for name in ("metrics.jsonl", "paths.jsonl"):
        assert read(tmp_path, name) == read(reference, name)
    expected = read(reference, "results.json") | {"resumed_from": stopped_at}
    assert read(tmp_path, "results.json") == expected
    chex.assert_trees_all_equal(load(tmp_path).variables, load(reference).variables)


def test_two_hosts_train_and_test_as_one(train, host_flags, reference, tmp_path, read):
    for host in [train(tmp_path, *flags, devices=2) for flags in host_flags()]:
        host.finish()
    np.testing.assert_allclose(read(tmp_path, "loss"), read(reference, "loss"), **ROUNDING)
    two, one = (read(each, "results.json") | {"weights": ...} for each in (tmp_path, reference))
    assert two == one


def test_a_run_saved_on_8_devices_restores_bit_for_bit_on_2_and_1(train, tmp_path, read):
    changes = {"train.steps": 2}
    train(tmp_path, changes=changes, devices=8).finish()
    results, saved = read(tmp_path, "results.json"), load(tmp_path).variables
    for devices in (2, 1):
        train(tmp_path, changes=changes, devices=devices).finish()
        assert read(tmp_path, "results.json") == results | {"resumed_from": 2}
        chex.assert_trees_all_equal(load(tmp_path).variables, saved)


@pytest.mark.parametrize(
    ("second_workdir", "second", "message"),
    [
        ("b", {}, "host 1 does not share host 0's work directory"),
        ("a", {"train.batch_size": 6}, "does not divide over 4 devices"),
        ("a", {"seed": 1}, "seed: 1 there, 0 here"),
    ],
)
def test_hosts_that_cannot_work_together_all_say_why(
    train, host_flags, tmp_path, second_workdir, second, message
):
    hosts = [
        train(tmp_path / workdir, *flags, changes=changes, devices=2)
        for workdir, changes, flags in zip(
            ("a", second_workdir), ({}, second), host_flags(), strict=True
        )
    ]
    for host in hosts:
        assert message in host.finish(status=1)


def test_a_full_disk_ends_in_one_line_and_loses_no_checkpoint(train, reference, tmp_path, read):
    workdir = shutil.copytree(reference, tmp_path / "run")
    shutil.rmtree(workdir / "checkpoints/60")
    run = train(workdir)
    resource.prlimit(run.process.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
    last = run.finish(status=1).splitlines()[-1]
    assert last.startswith("error: cannot save step 60") and "the disk is full" in last
    assert load(workdir).step == 55


def test_a_mistake_ends_in_one_line(command, tmp_path):
    output = command("train.py", "--config.train.epoch=3", cwd=tmp_path).finish(status=1)
    assert output == "error: there is no setting train.epoch; did you mean train.epochs?\n"
    assert not any(tmp_path.iterdir())


def test_a_run_moves_between_hosts_and_devices(moved, train, reference, read):
    moved.survivor.process.communicate(timeout=200)
    assert moved.survivor.process.returncode != 0
    train(moved.workdir).finish()
    np.testing.assert_allclose(read(moved.workdir, "loss"), read(reference, "loss"), **ROUNDING)
    assert 0 < read(moved.workdir, "results.json")["resumed_from"] < 60
