"""Data sets for classification, by name or from a path."""

import dataclasses
from pathlib import Path

import numpy as np
from jaxtyping import Int

from hyperjax import ranges
from hyperjax.data import order
from hyperjax.data.dataset import Dataset, Preprocessing, Split
from hyperjax.data.preprocessing import (
    Earlier,
    Framing,
    assemble,
    choose_framing,
    reading_for,
    to_splits,
)
from hyperjax.data.sources import arrays, folders, memory, npz, tables, tfds
from hyperjax.data.sources.examples import Parts, Reading, listed, report_left_out
from hyperjax.data.sources.memory import Source
from hyperjax.data.sources.paths import data_root, read_path
from hyperjax.data.splitting import hold_out
from hyperjax.errors import UserError

TEST_FRACTION = 0.2  # Of each class, for data that comes with no test images.


def load_dataset(
    name: str,
    path: Source | None,
    *,
    image_size: int | None,
    crop_fraction: float,
    validation_fraction: float,
    seed: int,
    tfds_dir: str | None = None,
    channels: int | None = None,
    earlier: Earlier | None = None,
) -> Dataset:
    """Load labelled images.

    Args:
        name: `digits`, or a TFDS data set.
        path: `.npz` files, class folders, images with a table of labels, or arrays in memory. It
            wins over `name`.
        image_size: The side of the model's input. None keeps the images' size if they have just
            one, of at most 256 pixels a side, and otherwise means 64.
        crop_fraction: The share of an image's shorter side that evaluation sees.
        validation_fraction: The share of each training class to hold out. At 0, the validation
            split is the data's own, if it has one besides its test split.
        seed: Chooses the images that are held out.
        tfds_dir: Where TFDS keeps its data. None is TFDS's default.
        channels: 1 or 3. None is 1 for greyscale data and 3 for colour.
        earlier: For a run that has begun, how it read the data.

    >>> digits = load_dataset(
    ...     "digits", None, image_size=None, crop_fraction=1.0, validation_fraction=0.0, seed=0
    ... )
    >>> digits.train.images.shape, len(digits.test.labels)
    ((1442, 8, 8, 1), 355)
    """
    ranges.check("data.validation_fraction", validation_fraction)
    reading, superclasses, where = reading_for(earlier), None, name
    if path:
        (parts, root), where = _read(path, reading), memory.describe(path)
    elif name == "digits":
        parts = arrays.read_digits()
    else:
        parts, names = tfds.read_labelled(name, tfds_dir)
        superclasses = None if names is None else np.unique(names, return_inverse=True)[1]
    if "train" not in parts:
        raise UserError(
            f"There is no training data in {where}, only {listed(parts)}: expected a folder, "
            "file or array with 'train' in its name."
        )
    class_names = parts["train"].class_names
    if len(class_names) < 2:
        raise UserError(f"{where} has one class, {class_names[0]!r}. It needs two or more.")
    if path:
        superclasses = _superclasses(root, class_names)

    parts = {part: examples.with_classes(class_names, part) for part, examples in parts.items()}
    pictures = parts["train"].pictures
    framing = choose_framing(pictures, image_size, crop_fraction, channels, earlier)
    splits = to_splits(parts, framing, earlier)
    train, test = splits["train"], splits.get("test") or splits.pop("validation", None)
    validation = splits.get("validation")
    if test is None:
        random, seen = order.generator(seed, order.TEST), earlier.seen if earlier else None
        train, test = hold_out(train, TEST_FRACTION, random, reading.format_1, seen)
    if validation_fraction:
        if validation:
            report_left_out(where, [validation.origin], "for data.validation_fraction")
        random = order.generator(seed, order.VALIDATION)
        train, validation = hold_out(train, validation_fraction, random, reading.format_1)
    dataset = assemble(parts, (train, validation, test), framing, earlier, seed)
    return dataclasses.replace(
        dataset, superclasses=superclasses, first_label=parts["train"].first_label
    )


def load_test_set(
    path: Source,
    preprocessing: Preprocessing,
    class_names: tuple[str, ...],
    first_label: int | None = None,
) -> tuple[Split, Int[np.ndarray, " classes"] | None, bool]:
    """Labelled images to test a trained run on, with their classes matched to its own by name.

    `first_label` is the run's `Dataset.first_label`, for numbers that leave it open.

    Returns:
        The test part at `path`, or else its validation part, or else all of it; the superclasses
        beside it; and whether it is such a part, which its makers kept apart from training.
    """
    deep = preprocessing.pixel_range is not None
    parts, root = _read(path, Reading(deep, some_classes=True, first_label=first_label))
    part = next(part for part in ("test", "validation", "train") if part in parts)
    examples = parts.pop(part).with_classes(class_names, "test")
    report_left_out(memory.describe(path), list(parts), "parts that are not for testing")
    framing = Framing.of(preprocessing)
    split = to_splits({"test": examples}, framing)["test"]
    return split, _superclasses(root, class_names), part != "train"


def load_support(path: Source, preprocessing: Preprocessing) -> Split:
    """A few labelled images of each of some new classes: all, or their training part."""
    parts, _ = _read(path, Reading(preprocessing.pixel_range is not None))
    examples = parts.pop("train", None) or parts.pop(next(iter(parts)))
    report_left_out(memory.describe(path), list(parts), "parts that are not for training")
    if len(examples.class_names) < 2:
        raise UserError(f"{examples.origin} has one class, and a support set needs two or more.")
    return to_splits({"support": examples}, Framing.of(preprocessing))["support"]


def holds_features(source: Source | None) -> bool:
    """Whether it has another network's features in place of images."""
    if source is None or memory.is_arrays(source):
        return source is not None and memory.holds_features(source)
    return npz.holds_features(npz.npz_files(folders.existing(source)))


def _read(source: Source, reading: Reading) -> tuple[Parts, Path | None]:
    """The labelled parts, and the file or folder that really holds them."""
    if memory.is_arrays(source):
        return memory.read_arrays(source, reading), None
    root = data_root(folders.existing(source))
    return read_path(root, reading), root


def _superclasses(root: Path | None, class_names: tuple[str, ...]) -> Int[np.ndarray, " k"] | None:
    if root is None:
        return None
    table = (root if root.is_dir() else root.parent) / "superclasses.csv"
    return tables.read_superclasses(table, class_names) if table.exists() else None
