"""Whether these devices, hosts and storage can train: five checks that take about a minute."""

from collections.abc import Callable, Sequence

import jax
from etils import epath
from ml_collections import ConfigDict

from hyperjax import console, files, parallel
from hyperjax.errors import UserError
from hyperjax.experiment.selfcheck.collective import check_collective
from hyperjax.experiment.selfcheck.devices import check_devices
from hyperjax.experiment.selfcheck.geometry import check_geometry
from hyperjax.experiment.selfcheck.speed import check_speed
from hyperjax.experiment.selfcheck.storage import check_checkpoint

CHECKS = ("devices", "geometry", "collective", "checkpoint", "speed")


def check(
    config: ConfigDict, workdir: epath.PathLike, names: Sequence[str] = CHECKS, seconds: float = 8
) -> None:
    """Run the named checks on every host, print a line for each, and then raise if any failed.

    `seconds` is about how long the input is timed, and then the step.
    """
    if not names or not set(names) <= set(CHECKS):
        raise UserError(f"--checks takes some of {','.join(CHECKS)}, not {','.join(names)!r}")
    if not 0 <= seconds <= 3600:
        raise UserError(f"--seconds must be from 0 to 3600, not {seconds}")
    workdir = files.absolute(workdir)
    # Each returns what it found, or raises on every host.
    checks: dict[str, Callable[[], str]] = {
        "devices": lambda: parallel.together(check_devices),
        "geometry": check_geometry,
        "collective": check_collective,
        "checkpoint": lambda: check_checkpoint(workdir),
        "speed": lambda: check_speed(config, seconds),
    }
    devices = f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    console.say(f"jax {jax.__version__} on {devices}, in {jax.process_count()} process(es)")
    failed = []
    for name in sorted(set(names), key=CHECKS.index):
        try:
            console.say(f"ok      {name}: {checks[name]()}")
        except (UserError, OSError) as error:
            console.say(f"FAILED  {name}: {error}")
            failed.append(name)
    if failed:
        raise UserError(f"these checks failed: {', '.join(failed)}")
