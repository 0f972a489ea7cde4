"""Data sets for classification, by name or from a path."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from hyperjax import ranges
from hyperjax.data import order
from hyperjax.data.dataset import Dataset, Preprocessing, Split
from hyperjax.data.images.pictures import ArrayPictures
from hyperjax.data.preprocessing import (
    Earlier,
    Framing,
    assemble,
    choose_framing,
    reading_for,
    to_splits,
)
from hyperjax.data.sources import arrays, folders, memory, npz, taxonomies, tfds
from hyperjax.data.sources.examples import Examples, Parts, Reading, listed, report_left_out
from hyperjax.data.sources.memory import Source
from hyperjax.data.sources.paths import data_root, read_path
from hyperjax.data.splitting import hold_out
from hyperjax.data.taxonomy import Taxonomy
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
    taxonomy: str | None = None,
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
        taxonomy: A CSV file with the tree over the classes. None looks for one beside the data.

    >>> digits = load_dataset(
    ...     "digits", None, image_size=None, crop_fraction=1.0, validation_fraction=0.0, seed=0
    ... )
    >>> digits.train.images.shape, len(digits.test.labels)
    ((1442, 8, 8, 1), 355)
    """
    ranges.check("data.validation_fraction", validation_fraction)
    reading, superclasses, root, where = reading_for(earlier), None, None, name
    if path:
        (parts, root), where = _read(path, reading), memory.describe(path)
    elif name == "digits":
        parts = arrays.read_digits()
    else:
        parts, superclasses = tfds.read_labelled(name, tfds_dir)
    if "train" not in parts:
        raise UserError(
            f"There is no training data in {where}, only {listed(parts)}: expected a folder, "
            "file or array with 'train' in its name."
        )
    class_names = parts["train"].class_names
    tree = _taxonomy(taxonomy, root, class_names, reading)
    if superclasses and not tree:
        tree = Taxonomy(("class", "superclass"), tuple(zip(class_names, superclasses, strict=True)))
    class_names = tuple(tree.nodes(0)) if tree else class_names
    if len(class_names) < 2:
        raise UserError(f"{where} has one class, {class_names[0]!r}. It needs two or more.")

    coarse = tuple(
        sorted(set(given := parts["train"].class_names) - set(class_names), key=given.index)
    )
    for part, examples in parts.items():
        if part == "train":
            parts[part] = examples.with_classes(class_names + coarse, part)
        else:
            parts[part] = _by_class(examples, tree).with_classes(class_names, part)
    pictures = parts["train"].pictures
    framing = choose_framing(pictures, image_size, crop_fraction, channels, earlier)
    splits = to_splits(parts, framing, earlier)
    train, test = splits["train"], splits.get("test") or splits.pop("validation", None)
    validation = splits.get("validation")

    def divide(split: Split, share: float, stream: int, seen: Any = None) -> tuple[Split, Split]:
        random, count = order.generator(seed, stream), len(class_names)
        kept, held = hold_out(split, share, random, reading.format_1, seen, count)
        if (held.labels >= count).any():  # copies of held images, under a coarser label
            held = held.take(np.flatnonzero(held.labels < count))
        return kept, dataclasses.replace(held, class_names=class_names)

    if test is None:
        train, test = divide(train, TEST_FRACTION, order.TEST, earlier and earlier.seen)
    if validation_fraction:
        if validation:
            report_left_out(where, [validation.origin], "for data.validation_fraction")
        train, validation = divide(train, validation_fraction, order.VALIDATION)
    dataset = assemble(parts, (train, validation, test), framing, earlier, seed)
    return dataclasses.replace(dataset, taxonomy=tree, first_label=parts["train"].first_label)


def load_test_set(
    path: Source,
    preprocessing: Preprocessing,
    class_names: tuple[str, ...],
    first_label: int | None = None,
    taxonomy: Taxonomy | None = None,
) -> tuple[Split, Taxonomy | None, bool]:
    """Labelled images to test a trained run on, with their classes matched to its own by name.

    `first_label` and `taxonomy` are those of the run's `Dataset`.

    Returns:
        The test part at `path`, or else its validation part, or else all of it; the taxonomy beside
        it, or else the one given; and whether it is such a part, which was kept from training.
    """
    deep = preprocessing.pixel_range is not None
    reading = Reading(deep, some_classes=True, first_label=first_label)
    parts, root = _read(path, reading)
    taxonomy = _taxonomy(None, root, class_names, reading) or taxonomy
    if taxonomy and len(taxonomy.lineages) < len(class_names):
        raise UserError(f"The taxonomy in {root} has no rows for {listed(taxonomy.coarse)}.")
    part = next(part for part in ("test", "validation", "train") if part in parts)
    examples = _by_class(parts.pop(part), taxonomy).with_classes(class_names, "test")
    report_left_out(memory.describe(path), list(parts), "parts that are not for testing")
    split = to_splits({"test": examples}, Framing.of(preprocessing))["test"]
    return split, taxonomy, part != "train"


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


def _taxonomy(
    file: str | None, root: Path | None, names: tuple[str, ...], reading: Reading
) -> Taxonomy | None:
    beside = None if file or not root else taxonomies.find(root if root.is_dir() else root.parent)
    if (path := folders.existing(file) if file else beside) is None:
        return None
    if not reading.format_1:
        return taxonomies.read_taxonomy(path, names)
    with contextlib.suppress(UserError):  # there, every name is a class, whatever a table says
        return None if (found := taxonomies.read_taxonomy(path, names)).coarse else found
    return None


def _by_class(examples: Examples, taxonomy: Taxonomy | None) -> Examples:
    """Without the images that are labelled above their class, which cannot score a prediction."""
    lineages = taxonomy.lineages if taxonomy else ()
    inner = {node for each in lineages for node in each[1:]} - {each[0] for each in lineages}
    if not (coarse := [name for name in examples.class_names if name in inner]):
        return examples
    report_left_out(examples.origin, coarse, "images for scoring that are labelled above a class")
    names = np.array(examples.class_names)[examples.labels]
    if not len(rows := np.flatnonzero(~np.isin(names, coarse))):
        raise UserError(f"No image in {examples.origin} is labelled with a class to score it by.")
    pictures = examples.pictures
    if isinstance(pictures, ArrayPictures):  # which may be deep, or features
        pictures = type(pictures)(pictures.array[rows])
    else:
        pictures = pictures.take(rows)
    return Examples.named(pictures, names[rows].tolist(), examples.origin)
