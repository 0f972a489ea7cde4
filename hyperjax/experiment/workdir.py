"""A work directory's `config.json`, and the checks that keep two experiments out of one."""

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import math
import os
import uuid
from collections.abc import Iterator
from typing import Any

from etils import epath
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict

from hyperjax import files, parallel
from hyperjax.config import default_config, experiment_keys, override
from hyperjax.data import Dataset, Earlier, Preprocessing
from hyperjax.errors import UserError
from hyperjax.experiment.checks import check_values

FORMAT_VERSION = 2


@dataclasses.dataclass(frozen=True)
class Record:
    """What `config.json` holds: enough to rebuild the network without its training data."""

    config: ConfigDict
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    initial_curvature: float  # the config's, unless it was estimated
    fingerprints: dict[str, str]  # of the data and of pretrained weights, whose paths may change
    contents: str | None  # a hash of all the data's bytes; None until a format 1 run is resumed
    first_label: int | None = None  # the number that the first line of `classes.txt` named
    first_format: int = FORMAT_VERSION  # the one that the run began in

    @property
    def earlier(self) -> Earlier:
        return Earlier(self.preprocessing, format_1=self.first_format == 1)

    def has_data(self, dataset: Dataset) -> bool:
        is_whole = self.contents in (None, dataset.contents)
        return self.fingerprints["data"] == dataset.fingerprint and is_whole

    def identity(self) -> dict[str, Any]:
        contents = {f"{name} (contents)": value for name, value in self.fingerprints.items()}
        return experiment_keys(self.config) | contents

    def digest(self) -> str:
        """A hash of the identity that stays the same from release to release.

        It leaves out the keys that have the default which they were introduced with.
        """
        first = experiment_keys(default_config()) | {"model.riemannian_gradient": True}
        chosen = {k: v for k, v in self.identity().items() if k not in first or v != first[k]}
        return hashlib.sha256(json.dumps(chosen, sort_keys=True).encode()).hexdigest()


def default_path(stem: str, record: Record) -> epath.Path:
    return epath.Path(f"{stem}-{record.digest()[:8]}")


def read_record(workdir: epath.Path) -> Record:
    path = workdir / "config.json"
    if not path.exists():
        raise UserError(f"{workdir} is not a work directory: it has no config.json")
    try:
        stored = json.loads(path.read_text())
        version, facts = stored.pop("format_version"), stored.pop("run")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or was not written by hyperjax") from error
    if version not in (1, FORMAT_VERSION):
        raise UserError(
            f"{workdir} has format {version}, and this hyperjax reads up to {FORMAT_VERSION}: "
            "upgrade it"
        )
    try:
        if version == 1:
            facts |= {"contents": None, "first_format": 1}
        config = override(default_config(), flatten_dict(stored, sep="."))
        check_values(config, limits=False)
        return _record(config, **facts)
    except (UserError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or was edited: {error}") from error


def _record(
    config: ConfigDict, class_names: list[str], preprocessing: dict[str, Any], **facts: Any
) -> Record:
    record = Record(config, tuple(class_names), Preprocessing(**preprocessing), **facts)
    inputs = record.preprocessing
    (height, width, channels), mean, std = inputs.shape, inputs.mean, inputs.std
    positive = [height, width, channels, inputs.crop_fraction, *std]
    if not (
        all(isinstance(text, str) for text in [*class_names, record.fingerprints["data"]])
        and all(type(number) is int for number in inputs.shape)
        and len(class_names) == len(set(class_names)) > 0
        and len(mean) == len(std) == channels
        and math.isfinite(sum([*positive, *mean, *(inputs.pixel_range or ())]))
        and min(positive) > 0 <= record.initial_curvature
    ):
        raise ValueError('a value under "run" cannot be right')
    return record


def read_results(workdir: epath.Path) -> dict[str, Any] | None:
    """What a finished run scored, or None if it has not finished."""
    if not (path := workdir / "results.json").exists():
        return None
    try:
        results = json.loads(path.read_text())
        scores = [value for key, value in results.items() if key.endswith("accuracy")]
        if not (results["steps"] > 0 and scores and all(0 <= score <= 1 for score in scores)):
            raise ValueError("its steps or accuracies cannot be right")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is damaged ({error}). Delete it, and the run's train command writes it again."
        ) from error
    return results


def write_record(workdir: epath.Path, record: Record) -> None:
    facts = dataclasses.asdict(record)
    config = facts.pop("config").to_dict()
    for key in ("path", "tfds_dir"):  # so that evaluation finds the data from any directory
        config["data"][key] = config["data"][key] and str(files.absolute(config["data"][key]))
    stored = {"format_version": FORMAT_VERSION, **config, "run": facts}
    files.write_json(workdir / "config.json", stored)


def earlier_record(workdir: epath.Path, record: Record) -> Record | None:
    """The record of the run in `workdir`, if there is one. Another experiment's is refused."""
    if not (workdir / "config.json").exists():
        for name in ("checkpoints", "metrics.jsonl", "paths.jsonl", "results.json"):
            if (workdir / name).exists():
                raise UserError(f"{workdir} holds {name} but no config.json: choose another")
        return None
    earlier = read_record(workdir)
    there = earlier.identity() | {"data (bytes)": earlier.contents or record.contents}
    if differences := _differences(there, record.identity() | {"data (bytes)": record.contents}):
        raise UserError(
            f"{workdir} holds a different experiment; choose another --workdir.\n{differences}"
        )
    return earlier


def check_hosts_agree(record: Record) -> None:
    """Hosts with different settings would wait for each other at different steps."""
    cadence = {k: record.config.train[k] for k in _CADENCE} | {"data (bytes)": record.contents}
    leaders, *others = parallel.from_every_host(record.identity() | cadence)
    for host, other in enumerate(others, 1):
        if differences := _differences(other, leaders):
            raise UserError(f"host {host} runs a different experiment from host 0.\n{differences}")


_CADENCE = ("checkpoint_every", "validate_every", "steps_per_dispatch")


@contextlib.contextmanager
def claim(workdir: epath.Path) -> Iterator[None]:
    """Make `workdir`, keep other runs out of it, and check that every host sees it."""
    marker = workdir / f".shared-{parallel.from_every_host(uuid.uuid4().hex)[0]}"
    with contextlib.ExitStack() as held:

        def create() -> None:
            workdir.mkdir(parents=True, exist_ok=True)
            held.enter_context(_lock(workdir))
            marker.write_text("")

        parallel.on_leader(create)
        seen = parallel.from_every_host(marker.exists())
        if parallel.is_leader():
            marker.unlink()
        if not all(seen):
            raise UserError(
                f"host {seen.index(False)} does not share host 0's work directory: "
                "use a gs:// path, or a file system that all hosts mount"
            )
        yield


@contextlib.contextmanager
def _lock(workdir: epath.Path) -> Iterator[None]:
    if files.is_remote(workdir):
        yield
        return
    descriptor = os.open(workdir, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"another run is training in {workdir} now") from None
        yield
    finally:
        os.close(descriptor)


def _differences(there: dict[str, Any], here: dict[str, Any]) -> str:
    return "\n".join(
        f"  {key}: {there.get(key)!r} there, {here.get(key)!r} here"
        for key in sorted(there.keys() | here.keys())
        if there.get(key) != here.get(key)
    )
