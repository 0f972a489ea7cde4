"""Data sets for classification, by name or from a path."""

import dataclasses
from pathlib import Path

import numpy as np

from hyperjax import ranges
from hyperjax.data.dataset import Dataset, Preprocessing, Split
from hyperjax.data.images.stored import join
from hyperjax.data.preprocessing import assemble, choose_preprocessing, hash_of, options_for, resize
from hyperjax.data.sources import arrays, folders, memory, npz
from hyperjax.data.sources.memory import Source
from hyperjax.data.sources.paths import data_root, read_path
from hyperjax.data.sources.splits import (
    ReadOptions,
    StoredSplit,
    StoredSplits,
    listed,
    report_left_out,
)
from hyperjax.data.sources.tables import taxonomies
from hyperjax.data.sources.tables.labels import check_labels
from hyperjax.data.sources.tfds import datasets as tfds
from hyperjax.data.splitting import draw_splits
from hyperjax.data.taxonomy import Taxonomy
from hyperjax.errors import UserError
from hyperjax.hashing import NO_CHECKSUMS, Checksums


def load_dataset(
    name: str,
    path: Source | None,
    *,
    image_size: int | None,
    crop_fraction: float,
    validation_fraction: float,
    seed: int,
    fit: str = "crop",
    tfds_dir: str | None = None,
    channels: int | None = None,
    preprocessing: Preprocessing | None = None,
    seen: Checksums = NO_CHECKSUMS,
    taxonomy: str | None = None,
    train_on_all: bool = False,
) -> Dataset:
    """Load labelled images.

    Args:
        name: `digits`, or a TFDS data set.
        path: `.npz` files, class folders, images with a table of labels, or arrays in memory. It
            wins over `name`.
        image_size: The side of the model's input. None keeps the images' size if they have just
            one, of at most 256 pixels a side, and otherwise means 64.
        crop_fraction: The fraction of an image's shorter side that evaluation sees.
        validation_fraction: The fraction of each training class to hold out. At 0, the validation
            split is the data's own, if it has one besides its test split.
        seed: Chooses the images that are held out.
        fit: "crop", "pad" or "squash", for images of other proportions than the input's.
        tfds_dir: Where TFDS keeps its data. None is TFDS's default.
        channels: 1 or 3. None is 1 for greyscale data and 3 for colour.
        preprocessing: That of a trained run. It replaces what the data and the sizes would give.
        seen: The hashes of images that shaped the initial weights, and so cannot test them.
        taxonomy: A CSV file with the tree over the classes. None looks for one beside the data.
        train_on_all: Make training images of all splits, and set none aside for a test.

    >>> digits = load_dataset(
    ...     "digits", None, image_size=None, crop_fraction=1.0, validation_fraction=0.0, seed=0
    ... )
    >>> digits.train.images.shape, len(digits.test.labels)
    ((1442, 8, 8, 1), 355)
    """
    ranges.check("data.validation_fraction", validation_fraction)
    source, tree = read_source(name, path, options_for(preprocessing), tfds_dir, taxonomy)
    data_hash, train = hash_of(source), source["train"]
    if train.is_from_table:
        check_labels(train.class_names, train.origin)
    if train_on_all:
        source = {
            "train": (train := _joined([train, *(source[k] for k in source if k != "train")]))
        }
    preprocessing = choose_preprocessing(
        train.stored, image_size, crop_fraction, fit, channels, preprocessing
    )
    class_names = tuple(tree.nodes(0)) if tree else train.class_names
    given = resize(source, preprocessing)
    splits = draw_splits(given, class_names, validation_fraction, seed, seen, not train_on_all)
    dataset = assemble(splits, preprocessing, data_hash, seed, seen)
    return dataclasses.replace(dataset, taxonomy=tree, first_label=train.first_label)


def read_source(
    name: str, path: Source | None, options: ReadOptions, tfds_dir: str | None, taxonomy: str | None
) -> tuple[StoredSplits, Taxonomy | None]:
    """The source's own splits, all labelled with the training classes, and the tree over those."""
    superclasses, root, where = None, None, name
    if path:
        (splits, root), where = read_splits(path, options), memory.describe(path)
    elif name == "digits":
        splits = arrays.read_digits()
    else:
        splits, superclasses = tfds.read_labelled(name, tfds_dir)
    labels = _training_split(splits, where).class_names
    tree = taxonomies.of_data(taxonomy, root, labels)
    if superclasses and not tree:
        tree = Taxonomy(("class", "superclass"), tuple(zip(labels, superclasses, strict=True)))
    return with_training_classes(splits, tree, where), tree


def with_training_classes(splits: StoredSplits, tree: Taxonomy | None, where: str) -> StoredSplits:
    """Label all splits alike. Only training images may have inner nodes, which come last."""
    labels = _training_split(splits, where).class_names
    classes = tuple(tree.nodes(0)) if tree else labels
    if len(classes) < 2:
        raise UserError(f"{where} has one class, {classes[0]!r}. It needs two or more.")
    coarse = tuple(sorted(set(labels) - set(classes), key=labels.index))
    return {
        name: split.with_classes(classes + coarse, name)
        if name == "train"
        else _without_coarse_labels(split, tree).with_classes(classes, name)
        for name, split in splits.items()
    }


def _joined(splits: list[StoredSplit]) -> StoredSplit:
    """One split of them all, with the classes of the first."""
    labels, subjects = np.concatenate([split.labels for split in splits]), splits[0].subjects
    numbers = [split.subjects.numbers for split in splits if split.subjects]
    return splits[0]._replace(
        stored=join([split.stored for split in splits]),
        labels=labels,
        origin=" and ".join(dict.fromkeys(split.origin for split in splits)),
        subjects=subjects and subjects._replace(numbers=np.concatenate(numbers)),
    )


def _training_split(splits: StoredSplits, where: str) -> StoredSplit:
    if "train" not in splits:
        raise UserError(
            f"There is no training data in {where}, only {listed(splits)}: expected a folder, "
            "file or array with 'train' in its name."
        )
    return splits["train"]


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
        The test split at `path`, or else its validation split, or else all of it; the taxonomy
        beside it, or else the one given; and whether the images were set apart from training.
    """
    options = options_for(preprocessing)._replace(some_classes=True, first_label=first_label)
    splits, root = read_splits(path, options)
    taxonomy = taxonomies.of_data(None, root, class_names) or taxonomy
    if taxonomy and len(taxonomy.lineages) < len(class_names):
        raise UserError(f"The taxonomy in {root} has no rows for {listed(taxonomy.coarse)}.")
    name = next(name for name in ("test", "validation", "train") if name in splits)
    test = _without_coarse_labels(splits.pop(name), taxonomy).with_classes(class_names, "test")
    report_left_out(memory.describe(path), list(splits), "splits that are not for testing")
    return resize({"test": test}, preprocessing)["test"], taxonomy, name != "train"


def load_support(path: Source, preprocessing: Preprocessing) -> Split:
    """A few labelled images of each of some new classes: all, or their training split."""
    splits, _ = read_splits(path, options_for(preprocessing))
    support = splits.pop("train", None) or splits.pop(next(iter(splits)))
    report_left_out(memory.describe(path), list(splits), "splits that are not for training")
    if len(support.class_names) < 2:
        raise UserError(f"{support.origin} has one class, and a support set needs two or more.")
    return resize({"support": support}, preprocessing)["support"]


def holds_features(source: Source | None) -> bool:
    """Whether the source has another network's features in place of images."""
    if source is None or memory.is_arrays(source):
        return source is not None and memory.holds_features(source)
    return npz.holds_features(npz.npz_files(folders.existing(source)))


def read_splits(source: Source, options: ReadOptions) -> tuple[StoredSplits, Path | None]:
    """The labelled splits, and the file or folder that really holds them."""
    if memory.is_arrays(source):
        return memory.read_arrays(source, options), None
    root = data_root(folders.existing(source))
    return read_path(root, options), root


def _without_coarse_labels(split: StoredSplit, taxonomy: Taxonomy | None) -> StoredSplit:
    """Leave out the images that are labelled above their class, since they cannot be scored."""
    lineages = taxonomy.lineages if taxonomy else ()
    inner = {node for each in lineages for node in each[1:]} - {each[0] for each in lineages}
    if not (coarse := [name for name in split.class_names if name in inner]):
        return split
    report_left_out(split.origin, coarse, "images for scoring that are labelled above a class")
    names = np.array(split.class_names)[split.labels]
    if not len(rows := np.flatnonzero(~np.isin(names, coarse))):
        raise UserError(f"No image in {split.origin} is labelled with a class to score it by.")
    kept = StoredSplit.named(split.stored.subset(rows), names[rows].tolist(), split.origin)
    return kept._replace(subjects=split.subjects and split.subjects.take(rows))
