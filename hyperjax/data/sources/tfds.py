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
from hyperjax.data.images.pictures import Pictures
from hyperjax.data.sources import prepare
from hyperjax.data.sources.examples import PART_NAMES, Examples, Parts, listed, report_left_out
from hyperjax.data.sources.records import FILE_FORMATS, RecordPictures
from hyperjax.errors import UserError

#: NAME, NAME/CONFIG or either with :VERSION. Not NAMESPACE:NAME, which would run downloaded code.
NAME = re.compile(r"[a-z]\w*(/[\w.-]+)?(:[\d.*]+)?")
#: Where data is prepared if the folder that was given is in a bucket.
LOCAL_FOLDER = "~/tensorflow_datasets"
#: Data sets of which only one split is prepared lie apart, so that nothing takes them for whole.
ONE_SPLIT_FOLDER = "hyperjax-test-splits"

logger = logging.getLogger(__name__)


def read_labelled(name: str, folder: str | None) -> tuple[Parts, tuple[str, ...] | None]:
    """The parts that have labels, and the name of each class's `coarse_label`, if there is one."""
    info = _prepared(name, folder)
    label = _feature(info, "ClassLabel", "label")
    coarse = ("coarse_label",) if "coarse_label" in info.features else ()
    splits = {PART_NAMES[split]: split for split in info.splits if split in PART_NAMES}
    if "train" not in splits:
        raise UserError(f"{name} has no training split, only {listed(info.splits)}.")
    others = [split for split in info.splits if split not in splits.values()]
    report_left_out(name, others, "splits other than train, validation and test")
    parts, superclasses = {}, None
    for part, split in splits.items():
        pictures = _pictures(info, [split], (label, *coarse))
        labels = pictures.columns[label]
        if part != "train" and labels.max() < 0:
            report_left_out(name, [split], "a split with no labels")
            continue
        if labels.min() < 0:
            raise UserError(f"Some images in the {split} split of {name} have no label.")
        present, first, labels = np.unique(labels, return_index=True, return_inverse=True)
        names = tuple(np.array(info.features[label].names, object)[present])
        origin = f"the {split} split of TFDS's {name}"
        parts[part] = Examples(pictures, labels.astype(np.int32), names, origin)
        if part == "train" and coarse:
            coarse_names = info.features["coarse_label"].names
            superclasses = tuple(coarse_names[i] for i in pictures.columns["coarse_label"][first])
    return parts, superclasses


def read_unlabelled(name: str, folder: str | None) -> Pictures:
    """The test split, or else the validation split, or else the first."""
    info = _prepared(name, folder, one_split=True)
    return _pictures(info, [prepare.nearest_to_test(list(info.splits))])


def read_omniglot(folder: str | None) -> Examples:
    """All characters, named as their folders are in the original archives."""
    info = _prepared("omniglot", folder)
    pictures = _pictures(info, ["train", "test"], ("alphabet", "alphabet_char_id"))
    alphabets = info.features["alphabet"].names
    characters = zip(*pictures.columns.values(), strict=True)
    names = [f"{alphabets[alphabet]}/character{index + 1:02}" for alphabet, index in characters]
    return Examples.named(pictures, names, "TFDS's omniglot")


def read_cub(folder: str | None, class_names: list[str]) -> Examples:
    """All birds. TFDS only numbers the species, in the order of `class_names`."""
    pictures = _pictures(_prepared("caltech_birds2011", folder), ["train", "test"], ("label",))
    names = [class_names[label] for label in pictures.columns["label"]]
    return Examples.named(pictures, names, "TFDS's caltech_birds2011")


def _feature(info: Any, kind: str, usual: str) -> str:
    """The name of the data set's image or label."""
    found = [name for name, feature in info.features.items() if type(feature).__name__ == kind]
    for name in (usual, *(info.supervised_keys or ())):
        if name in found:
            return name
    if len(found) != 1:
        raise UserError(f"{info.name} has no single {usual} among {listed(info.features.keys())}.")
    return found[0]


def _pictures(info: Any, splits: list[str], features: tuple[str, ...] = ()) -> RecordPictures:
    file_format = info.file_format.value if info.file_format else "tfrecord"
    if file_format not in FILE_FORMATS:
        raise UserError(f"{info.data_dir} holds {file_format}, not {' or '.join(FILE_FORMATS)}.")
    shards = [os.fspath(file) for split in splits for file in info.splits[split].filepaths]
    pictures = RecordPictures(shards, file_format, _feature(info, "Image", "image"), features)
    if len(pictures) != (expected := sum(info.splits[split].num_examples for split in splits)):
        raise UserError(
            f"{info.data_dir} has {len(pictures)} of the {expected} examples in {listed(splits)}. "
            "Delete it to prepare it anew."
        )
    return pictures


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
        [sys.executable, "-P", prepare.__file__, *arguments],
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
