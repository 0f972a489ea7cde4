"""What known images look like to a run, kept to find unknown ones and to calibrate its logits."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from hyperjax import data, files, parallel
from hyperjax.data.images.loading import take
from hyperjax.errors import UserError
from hyperjax.evaluation import ood
from hyperjax.evaluation.accuracy import top1
from hyperjax.evaluation.calibration import Calibration, fit_temperature
from hyperjax.experiment.run import cross_validation
from hyperjax.experiment.run.run import Run
from hyperjax.experiment.run.stored_data import data_at_hand
from hyperjax.models import Outputs
from hyperjax.sampling import sample_rows

FILE = "reference.npz"
MOST_IMAGES = 5000
ENOUGH_VALIDATION = (
    200  # With fewer validation images, a frozen backbone's head is cross-validated.
)
_FEWEST_TO_CALIBRATE = 20


class KnownImages(NamedTuple):
    """What a finished run keeps of its images.

    Attributes:
        directions: Those of some training images' features.
        held_out: Each outlier score of images that did not train the head which scored them.
        temperature: The one that calibrates those images' logits, if there are enough.
    """

    directions: Float[np.ndarray, "n d"]
    held_out: ood.Scores
    temperature: float | None = None


class _Scored(NamedTuple):
    logits: Float[np.ndarray, "n classes"] | None
    labels: Int[np.ndarray, " n"]
    scores: ood.Scores


def measure(
    run: Run, dataset: data.Dataset, held_out: Bool[np.ndarray, " n"]
) -> tuple[KnownImages, float | None]:
    """Also the accuracy of any cross-validation. `held_out` marks the unseen validation images."""
    directions, split = _directions(run, dataset), dataset.validation
    found, accuracy = [], None
    # Validation images stand for the known ones only if they have the same classes, and them all.
    has_all = split and len(np.unique(split.labels[held_out])) == len(run.class_names)
    if split and has_all and split.class_names == run.class_names:
        rows = np.flatnonzero(held_out)[_sample(split.labels[held_out])]
        found.append(_score(run, run.on_inputs(split.images), split.labels, rows, directions))
    is_wanted = held_out.sum() < ENOUGH_VALIDATION and cross_validation.is_possible(run)
    if is_wanted and (folds := list(_cross_validate(run, dataset.train))):
        logits, labels, _ = jax.tree.map(lambda *each: np.concatenate(each), *folds)
        found, accuracy = found + folds, top1(logits.argmax(-1), labels)
    if not found:
        return KnownImages(directions, {}), None
    logits, labels, known = jax.tree.map(lambda *each: np.concatenate(each), *found)
    can_fit = logits is not None and len(labels) >= _FEWEST_TO_CALIBRATE
    temperature = fit_temperature(logits, labels) if can_fit else None
    return KnownImages(directions, known, temperature), accuracy


def _cross_validate(run: Run, train: data.Split) -> Iterator[_Scored]:
    for without, is_held in cross_validation.folds(run, train):
        outputs, kept = without.on_inputs(train.images), np.flatnonzero(~is_held)
        directions = directions_of(without, outputs.features[kept[_sample(train.labels[kept])]])
        yield _score(without, outputs, train.labels, np.flatnonzero(is_held), directions)


def _score(
    run: Run, outputs: Outputs, labels: np.ndarray, rows: np.ndarray, directions: np.ndarray
) -> _Scored:
    logits, features, _ = jax.tree.map(lambda x: x[rows], outputs)
    return _Scored(logits, labels[rows], dict(scores(run, logits, features, directions)))


def calibration(run: Run, known: KnownImages | None) -> Calibration:
    """By held-out images if the run had enough, and otherwise by undoing its label smoothing."""
    if known and known.temperature:
        return Calibration(temperature=known.temperature)
    return Calibration(smoothing=run.config.train.label_smoothing)


def scores(
    run: Run, logits: np.ndarray | None, features: np.ndarray, directions: np.ndarray | None
) -> ood.Scores:
    """The outlier scores of some of the run's outputs, beside the known images' `directions`."""
    raw_norm = ood.ood_scores(None, features)
    return {**ood.ood_scores(logits, _comparable(run, features), directions), **raw_norm}


def directions_of(run: Run, features: np.ndarray) -> Float[np.ndarray, "n d"]:
    return ood.directions(_comparable(run, features))


def _comparable(run: Run, features: np.ndarray) -> np.ndarray:
    """Standardise a file's columns, since the one with the largest unit would decide cosines."""
    return run.standardized(features) if run.preprocessing.takes_features else features


def write(run: Run, known: KnownImages) -> None:
    arrays = {"weights": run.checksum, "directions": known.directions, **known.held_out}
    files.write_arrays(run.workdir / FILE, **arrays, temperature=known.temperature or 0.0)


def read(run: Run) -> KnownImages | None:
    """None on every host if any host has no file for these weights, as in an unfinished run."""
    found = None
    with contextlib.suppress(UserError, KeyError):
        arrays = files.read_arrays(run.workdir / FILE)
        if arrays.pop("weights") == run.checksum:
            temperature = float(arrays.pop("temperature", 0)) or None
            found = KnownImages(arrays.pop("directions"), arrays, temperature)
    return found if all(parallel.from_every_host(found is not None)) else None


def training_directions(run: Run) -> Float[np.ndarray, "n d"] | None:
    """The stored directions, or else those of the run's data if that is at hand."""
    if stored := read(run):
        return stored.directions
    found = data_at_hand(run.workdir, run.record)
    is_everywhere = all(parallel.from_every_host(found is not None))
    return _directions(run, found[0]) if found and is_everywhere else None


def _directions(run: Run, dataset: data.Dataset) -> Float[np.ndarray, "n d"]:
    rows, images = _sample(dataset.train.labels), dataset.train.images
    sample = images if len(rows) == len(images) else take(images, rows)
    return directions_of(run, run.on_inputs(sample, "Reference").features).astype(np.float16)


def _sample(labels: Int[np.ndarray, " n"]) -> Int[np.ndarray, " m"]:
    """The rows of `MOST_IMAGES` images, from each class in turn, or of one from every class."""
    shuffled = sample_rows(len(labels), None, 0)
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turns = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    count = max(MOST_IMAGES, np.count_nonzero(turns == 0))
    return np.sort(by_class[np.argsort(turns, kind="stable")[:count]])
