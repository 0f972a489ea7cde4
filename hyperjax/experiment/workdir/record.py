"""A work directory's `config.json`, which is read as data and nothing more."""

import dataclasses
import hashlib
import json
import math
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from hyperjax import files
from hyperjax.config import experiment_keys, from_dict
from hyperjax.data import Preprocessing, Taxonomy
from hyperjax.errors import UserError
from hyperjax.experiment.config_values import check_values
from hyperjax.experiment.workdir.migrations import FORMAT_VERSION, migrate

IN_MEMORY = "in memory"  # the `data.name` of a run that was given arrays


@dataclasses.dataclass(frozen=True)
class Record:
    """What `config.json` holds: enough to rebuild the network without its training data."""

    config: ConfigDict
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    initial_curvature: float  # the config's, unless it was estimated
    hashes: dict[str, str]  # of the data, of the initial weights, and of the user's own code
    first_label: int | None = None  # the number that the first line of `classes.txt` named
    taxonomy: Taxonomy | None = None

    def identity(self) -> dict[str, Any]:
        """All that decides the result. Two runs are one experiment if this is equal."""
        contents = {f"{name} (contents)": value for name, value in self.hashes.items()}
        return experiment_keys(self.config) | contents

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.identity(), sort_keys=True).encode()).hexdigest()


def read_record(workdir: epath.Path) -> Record:
    path = workdir / "config.json"
    if not path.exists():
        raise UserError(f"{workdir} is not a work directory: it has no config.json")
    try:
        stored = json.loads(path.read_text())
        version, facts = stored.pop("format_version"), stored.pop("run")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or was not written by hyperjax") from error
    if version not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{workdir} has format {version}, and this hyperjax reads up to {FORMAT_VERSION}: "
            "upgrade it"
        )
    try:
        migrate(version, stored, facts)
        config = from_dict(stored)
        check_values(config, limits=False)
        return _record(config, **facts)
    except (UserError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or was edited: {error}") from error


def _record(
    config: ConfigDict, class_names: list[str], preprocessing: dict[str, Any], **facts: Any
) -> Record:
    facts["taxonomy"] = Taxonomy(**facts["taxonomy"]) if facts.get("taxonomy") else None
    record = Record(config, tuple(class_names), Preprocessing(**preprocessing), **facts)
    inputs = record.preprocessing
    (height, width, channels), mean, std = inputs.shape, inputs.mean, inputs.std
    positive = [height, width, channels, inputs.crop_fraction, *std]
    if not (
        all(isinstance(text, str) for text in [*class_names, record.hashes["data"]])
        and all(type(number) is int for number in inputs.shape)
        and len(class_names) == len(set(class_names)) > 0
        and (record.taxonomy is None or record.taxonomy.nodes(0) == class_names)
        and inputs.fit in ("crop", "pad", "squash")
        and len(mean) == len(std) == channels
        and math.isfinite(sum([*positive, *mean, *(inputs.pixel_range or ())]))
        and min(positive) > 0 <= record.initial_curvature
    ):
        raise ValueError('a value under "run" cannot be right')
    return record


def write_record(workdir: epath.Path, record: Record) -> None:
    facts = dataclasses.asdict(record)
    config = facts.pop("config").to_dict()
    for key in ("path", "taxonomy", "tfds_dir"):  # Evaluation may run in another directory.
        config["data"][key] = config["data"][key] and str(files.absolute(config["data"][key]))
    stored = {"format_version": FORMAT_VERSION, **config, "run": facts}
    files.write_json(workdir / "config.json", stored)
