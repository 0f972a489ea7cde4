"""`check.py` on two real processes, and each of its checks against a fault that it must find."""

import functools
import itertools
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

from hyperjax.config import default_config, override
from hyperjax.errors import UserError
from hyperjax.experiment import selfcheck
from hyperjax.experiment.selfcheck import devices, geometry, speed
from hyperjax.manifolds import poincare

pytestmark = pytest.mark.usefixtures("quick_compilation")

A_RUN = Path(__file__).parent.parent / "experiment/format-1/run"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_two_hosts_pass_and_leave_a_run_untouched(command, host_flags, tiny_data, tmp_path):
    before = contents(workdir := shutil.copytree(A_RUN, tmp_path / "run"))
    flags = f"--workdir={workdir}", "--seconds=0"
    settings = {"data.path": tiny_data, "model.backbone": "wrn-10-1", "model.head": "linear"}
    hosts = [command("check.py", *flags, *own, settings=settings) for own in host_flags()]
    leader, other = (host.finish() for host in hosts)
    assert re.findall(r"^ok +(\w+)", leader, re.MULTILINE) == list(selfcheck.CHECKS)
    assert "2 × cpu, in 2 process" in leader and "geometry" not in other
    assert contents(workdir) == before


def test_hosts_that_share_no_work_directory_both_exit_with_1(command, host_flags, tmp_path):
    hosts = [
        command("check.py", f"--workdir={tmp_path / name}", "--checks=checkpoint", *flags)
        for name, flags in zip("ab", host_flags(), strict=True)
    ]
    leader, other = (host.finish(status=1) for host in hosts)
    assert "FAILED  checkpoint: host 1 does not share" in leader
    assert "these checks failed: checkpoint" in other
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("factor", [1 + 3e-5, jnp.nan])
def test_a_small_error_on_one_device_fails_the_geometry(monkeypatch, factor):
    dist, cases = poincare.dist, geometry.read_references()["poincare.dist"]
    monkeypatch.setattr(geometry, "read_references", lambda: {"poincare.dist": cases})

    def faulty(x, y, c):
        return dist(x, y, c) * jnp.where(jax.lax.axis_index("devices") == 3, factor, 1)

    monkeypatch.setattr(poincare, "dist", faulty)
    monkeypatch.setattr(geometry, "_compute", functools.partial(geometry._compute))  # trace anew
    with pytest.raises(UserError, match=r"exceed their targets: poincare\.dist"):
        geometry.check_geometry()


def test_every_failure_is_reported_and_the_other_checks_go_on(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("jax.lax.psum", lambda x, axis: x)
    monkeypatch.setattr("hyperjax.training.checkpoints.Writer.save", lambda *arguments: None)
    config = override(default_config(), {"data.path": str(tmp_path / "missing")})
    with pytest.raises(UserError, match="failed: collective, checkpoint, speed"):
        selfcheck.check(config, tmp_path, ["speed", "checkpoint", "collective"])
    assert re.search("(?s)numbers are wrong.*did not come back.*missing", capsys.readouterr().out)
    assert not any(tmp_path.iterdir())


def test_batches_that_were_read_ahead_do_not_count_towards_the_speed(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(speed, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def inputs():
        for step in itertools.count():
            clock.now += 0.25 * (step >= 8)
            yield step

    assert speed._seconds_per_step(speed._read(inputs()), seconds=8) == 0.25


@pytest.mark.parametrize("names", [[], ["geometri"]])
def test_a_check_that_does_not_exist_is_refused(names):
    with pytest.raises(UserError, match="takes some of devices,geometry,"):
        selfcheck.check(default_config(), "unused", names)


def test_a_plug_in_that_fell_back_to_the_cpu_fails(tmp_path, monkeypatch):
    (folder := tmp_path / "jax_cuda13_pjrt-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: jax-cuda13-pjrt\nVersion: 1\n")
    (folder / "entry_points.txt").write_text("[jax_plugins]\nxla_cuda13 = jax_plugins.xla_cuda13\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert devices.check_devices() == "JAX computes on the CPU"  # The tests ask for it.
    jax.config.update("jax_platforms", None)
    try:
        with pytest.raises(UserError, match="xla_cuda13 is installed, but JAX has fallen back"):
            devices.check_devices()
    finally:
        jax.config.update("jax_platforms", "cpu")
