"""A work directory's `config.json` and `results.json`, which are read as data and nothing more."""

import dataclasses
import hashlib
import json
import math
from typing import Any

from etils import epath
from ml_collections import ConfigDict
from scipy.special import bdtrc

from hyperjax import files
from hyperjax.config import experiment_keys, from_dict
from hyperjax.data import Dataset, Earlier, Preprocessing, Taxonomy
from hyperjax.errors import UserError
from hyperjax.experiment.migrations import FORMAT_VERSION, migrate
from hyperjax.experiment.values import check_values

IN_MEMORY = "in memory"  # the `data.name` of a run that was given arrays
ABOUT_SCORES = ("count", "interval", "overlap", "majority_accuracy")


@dataclasses.dataclass(frozen=True)
class Record:
    """What `config.json` holds: enough to rebuild the network without its training data."""

    config: ConfigDict
    class_names: tuple[str, ...]
    preprocessing: Preprocessing
    initial_curvature: float  # the config's, unless it was estimated
    fingerprints: dict[str, str]  # of the data, of the initial weights, and of the user's own code
    contents: str | None  # a hash of all the data's bytes; None until a format 1 run is resumed
    first_label: int | None = None  # the number that the first line of `classes.txt` named
    taxonomy: Taxonomy | None = None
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
        all(isinstance(text, str) for text in [*class_names, record.fingerprints["data"]])
        and all(type(number) is int for number in inputs.shape)
        and len(class_names) == len(set(class_names)) > 0
        and (record.taxonomy is None or record.taxonomy.nodes(0) == class_names)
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
        scores = shares(results).values()
        if not (results["steps"] > 0 and scores and all(0 <= score <= 1 for score in scores)):
            raise ValueError("its steps or scores cannot be right")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is damaged ({error}). Delete it, and the run's train command writes it again."
        ) from error
    return results


def shares(results: dict[str, Any]) -> dict[str, float]:
    """The task's scores among a run's results, such as "test_accuracy"."""
    return {
        key: value
        for key, value in results.items()
        if key.startswith(("test_", "validation_")) and key.split("_", 1)[1] not in ABOUT_SCORES
    }


def failure_to_learn(results: dict[str, Any]) -> str | None:
    """A sentence for a run whose score does not show that it beats a constant answer."""
    part = "test" if "test_accuracy" in results else "validation"
    if (majority := results.get(f"{part}_majority_accuracy")) is None:
        return None
    accuracy, count = results[f"{part}_accuracy"], results[f"{part}_count"]
    if interval := results.get(f"{part}_interval"):
        is_better = accuracy - interval > majority
    else:  # The chance of so many right answers, at the majority's accuracy, is under 5%.
        is_better = bdtrc(round(accuracy * count) - 1, count, majority) < 0.05
    if is_better:
        return None
    comparison = "no better than" if accuracy <= majority else "within chance of"
    return (
        f"This run has not been shown to learn: its {part} accuracy of {accuracy:.2%} is "
        f"{comparison} the {majority:.2%} of always answering the commonest class."
    )


def write_record(workdir: epath.Path, record: Record) -> None:
    facts = dataclasses.asdict(record)
    config = facts.pop("config").to_dict()
    for key in (
        "path",
        "taxonomy",
        "tfds_dir",
    ):  # so that evaluation finds the data from any directory
        config["data"][key] = config["data"][key] and str(files.absolute(config["data"][key]))
    stored = {"format_version": FORMAT_VERSION, **config, "run": facts}
    files.write_json(workdir / "config.json", stored)
