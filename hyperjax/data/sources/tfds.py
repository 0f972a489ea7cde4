"""Data sets from TensorFlow Datasets (TFDS), by name."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from hyperjax.data.images.pictures import Pictures
from hyperjax.data.sources.examples import PART_NAMES, Examples, Parts, listed, report_left_out
from hyperjax.data.sources.records import FILE_FORMATS, RecordPictures
from hyperjax.errors import UserError

#: NAME, NAME/CONFIG or either with :VERSION. Not NAMESPACE:NAME, which would run downloaded code.
NAME = re.compile(r"[a-z]\w*(/[\w.-]+)?(:[\d.*]+)?")


def read_labelled(name: str, folder: str | None) -> tuple[Parts, Int[np.ndarray, " k"] | None]:
    """The parts that have labels, and each class's superclass if there is a `coarse_label`."""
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
            superclasses = pictures.columns["coarse_label"][first]
    return parts, superclasses


def read_unlabelled(name: str, folder: str | None) -> Pictures:
    """The test split, or else the validation split, or else the first."""
    info = _prepared(name, folder)
    splits = {PART_NAMES.get(split): split for split in info.splits}
    nearest = splits.get("test") or splits.get("validation") or next(iter(info.splits))
    return _pictures(info, [nearest])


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
    files = [os.fspath(file) for split in splits for file in info.splits[split].filepaths]
    pictures = RecordPictures(files, file_format, _feature(info, "Image", "image"), features)
    if len(pictures) != (expected := sum(info.splits[split].num_examples for split in splits)):
        raise UserError(
            f"{info.data_dir} has {len(pictures)} of the {expected} examples in {listed(splits)}. "
            "Delete it to prepare it anew."
        )
    return pictures


def _prepared(name: str, folder: str | None) -> Any:
    """The data set's `DatasetInfo`, once it is on disk."""
    if not NAME.fullmatch(name):
        raise UserError(f"{name!r} is not a TFDS name. To read your own files, set data.path.")
    from tensorflow_datasets.core import constants, read_only_builder, registered

    folder = folder or os.fspath(constants.DATA_DIR)
    if "://" not in folder:
        folder = str(Path(folder).expanduser().absolute())

    def find() -> Any:
        try:
            return read_only_builder.builder_from_files(name, data_dir=folder).info
        except registered.DatasetNotFoundError:
            return None

    if info := find():
        return info
    # In a process of its own, TensorFlow cannot take the accelerator or outstay its use.
    child = subprocess.run(
        [sys.executable, "-P", str(Path(__file__).with_name("prepare.py")), name, folder],
        env={"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ, "CUDA_VISIBLE_DEVICES": "-1"},
        stdout=subprocess.PIPE,
        text=True,
    )
    if info := find():
        return info
    reason = child.stdout.strip() or f"TFDS ended with the status {child.returncode}."
    raise UserError(
        f"Cannot prepare {name} in {folder}. {reason}\nTo use a copy of the data instead, set "
        "data.path to a folder that holds train.npz and test.npz, or class folders."
    )
