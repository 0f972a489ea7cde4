"""Data sets from TensorFlow Datasets (TFDS), by name."""

import logging
import os
import re
import subprocess
import sys
from typing import Any

import numpy as np
from etils import epath

from hyperjax import files
from hyperjax.data.images.stored import StoredImages
from hyperjax.data.sources.splits import (
    SPLIT_NAMES,
    StoredSplit,
    StoredSplits,
    listed,
    report_left_out,
)
from hyperjax.data.sources.tfds import download
from hyperjax.data.sources.tfds.records import FILE_FORMATS, RecordImages
from hyperjax.errors import UserError

#: NAME, NAME/CONFIG or either with :VERSION. Not NAMESPACE:NAME, which would run downloaded code.
NAME = re.compile(r"[a-z]\w*(/[\w.-]+)?(:[\d.*]+)?")
#: Where data is prepared if the folder that was given is in a bucket.
LOCAL_FOLDER = "~/tensorflow_datasets"
#: Data sets of which only one split is prepared lie apart, so that nothing takes them for whole.
ONE_SPLIT_FOLDER = "hyperjax-test-splits"

logger = logging.getLogger(__name__)


def read_labelled(name: str, folder: str | None) -> tuple[StoredSplits, tuple[str, ...] | None]:
    """The splits that have labels, and the name of each class's `coarse_label`, if there is one."""
    info = _prepared(name, folder)
    label = _feature(info, "ClassLabel", "label")
    coarse = ("coarse_label",) if "coarse_label" in info.features else ()
    splits = {
        SPLIT_NAMES[own_name]: own_name for own_name in info.splits if own_name in SPLIT_NAMES
    }
    if "train" not in splits:
        raise UserError(f"{name} has no training split, only {listed(info.splits)}.")
    others = [own_name for own_name in info.splits if own_name not in splits.values()]
    report_left_out(name, others, "splits other than train, validation and test")
    found, superclasses = {}, None
    for split, own_name in splits.items():
        stored = _images(info, [own_name], (label, *coarse))
        labels = stored.columns[label]
        if split != "train" and labels.max() < 0:
            report_left_out(name, [own_name], "a split with no labels")
            continue
        if labels.min() < 0:
            raise UserError(f"Some images in the {own_name} split of {name} have no label.")
        present, first, labels = np.unique(labels, return_index=True, return_inverse=True)
        names = tuple(np.array(info.features[label].names, object)[present])
        origin = f"the {own_name} split of TFDS's {name}"
        found[split] = StoredSplit(stored, labels.astype(np.int32), names, origin)
        if split == "train" and coarse:
            coarse_names = info.features["coarse_label"].names
            superclasses = tuple(coarse_names[i] for i in stored.columns["coarse_label"][first])
    return found, superclasses


def read_unlabelled(name: str, folder: str | None) -> StoredImages:
    """The test split, or else the validation split, or else the first."""
    info = _prepared(name, folder, one_split=True)
    return _images(info, [download.nearest_to_test(list(info.splits))])


def read_all(name: str, folder: str | None) -> StoredImages:
    """The images of every split."""
    info = _prepared(name, folder)
    return _images(info, list(info.splits))


def read_omniglot(folder: str | None) -> StoredSplit:
    """All characters, named as their folders are in the original archives."""
    info = _prepared("omniglot", folder)
    stored = _images(info, ["train", "test"], ("alphabet", "alphabet_char_id"))
    alphabets = info.features["alphabet"].names
    characters = zip(*stored.columns.values(), strict=True)
    names = [f"{alphabets[alphabet]}/character{index + 1:02}" for alphabet, index in characters]
    return StoredSplit.named(stored, names, "TFDS's omniglot")


def read_cub(folder: str | None, class_names: list[str]) -> StoredSplit:
    """All birds. TFDS only numbers the species, in the order of `class_names`."""
    stored = _images(_prepared("caltech_birds2011", folder), ["train", "test"], ("label",))
    names = [class_names[label] for label in stored.columns["label"]]
    return StoredSplit.named(stored, names, "TFDS's caltech_birds2011")


def _feature(info: Any, kind: str, usual: str) -> str:
    """The name of the data set's image or label."""
    found = [name for name, feature in info.features.items() if type(feature).__name__ == kind]
    for name in (usual, *(info.supervised_keys or ())):
        if name in found:
            return name
    if len(found) != 1:
        raise UserError(f"{info.name} has no single {usual} among {listed(info.features.keys())}.")
    return found[0]


def _images(info: Any, splits: list[str], features: tuple[str, ...] = ()) -> RecordImages:
    file_format = info.file_format.value if info.file_format else "tfrecord"
    if file_format not in FILE_FORMATS:
        raise UserError(f"{info.data_dir} holds {file_format}, not {' or '.join(FILE_FORMATS)}.")
    shards = [os.fspath(file) for split in splits for file in info.splits[split].filepaths]
    stored = RecordImages(shards, file_format, _feature(info, "Image", "image"), features)
    if len(stored) != (expected := sum(info.splits[split].num_examples for split in splits)):
        raise UserError(
            f"{info.data_dir} has {len(stored)} of the {expected} examples in {listed(splits)}. "
            "Delete it to prepare it anew."
        )
    return stored


def _prepared(name: str, folder: str | None, one_split: bool = False) -> Any:
    """The data set's `DatasetInfo`, once it is on disk: all of it, or at least its test split."""
    if not NAME.fullmatch(name):
        raise UserError(f"{name!r} is not a TFDS name. To read your own files, set data.path.")
    from tensorflow_datasets.core import constants

    given = files.absolute(folder or constants.DATA_DIR)
    # TFDS writes ArrayRecord files only to a disk.
    local = files.absolute(LOCAL_FOLDER) if files.is_remote(given) else given
    target = local / ONE_SPLIT_FOLDER if one_split else local
    for place in dict.fromkeys([given, local, target]):
        if info := _find(name, place):
            return info
    if local != given:
        logger.warning("%s is not in %s, so it is prepared in %s.", name, given, local)
    # In a process of its own, TensorFlow cannot take the accelerator or outstay its use.
    arguments = [name, target, local / "downloads", *["--one_split"] * one_split]
    child = subprocess.run(
        [sys.executable, "-P", download.__file__, *arguments],
        env={"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ, "CUDA_VISIBLE_DEVICES": "-1"},
        stdout=subprocess.PIPE,
        text=True,
    )
    if info := _find(name, target):
        return info
    reason = child.stdout.strip() or f"TFDS ended with the status {child.returncode}."
    raise UserError(
        f"Cannot prepare {name} in {local}. {reason}\nTo use a copy of the data instead, set "
        "data.path to a folder that holds train.npz and test.npz, or class folders."
    )


def _find(name: str, folder: epath.Path) -> Any:
    from tensorflow_datasets.core import read_only_builder, registered

    try:
        return read_only_builder.builder_from_files(name, data_dir=os.fspath(folder)).info
    except registered.DatasetNotFoundError:
        return None
