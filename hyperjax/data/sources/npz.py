"""`.npz` files as people save them: which arrays are which split's images and labels."""

import contextlib
import math
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from hyperjax.data.sources import arrays, folders
from hyperjax.data.sources.splits import (
    SPLIT_NAMES,
    SPLIT_WORDS,
    ReadOptions,
    StoredSplits,
    listed,
    report_left_out,
    split_in,
)
from hyperjax.data.sources.tables.text import read_class_names
from hyperjax.errors import UserError

# What an array's name may be, besides its split, in lower case. `np.savez(file, x, y)` gives arr_0.
ROLES = {
    **dict.fromkeys(["image", "images", "img", "imgs", "x", "data", "arr_0"], "images"),
    **dict.fromkeys(["label", "labels", "y", "target", "targets", "arr_1"], "labels"),
}
# These stand in for the images, in files that have none.
FEATURES = ("features", "feature", "feats", "embeddings", "embedding")


class _Array(NamedTuple):
    """An array that has not been loaded."""

    file: Path
    key: str
    shape: tuple[int, ...]
    size: int  # in bytes

    def __str__(self) -> str:
        return f"{self.key!r} in {self.file}"

    def load(self) -> np.ndarray:
        with _naming_damage(self), np.load(self.file, allow_pickle=False) as archive:
            return np.asarray(archive[self.key])


_Found = dict[str, dict[str, list[_Array]]]  # By split and role. Several are shards.


def npz_files(path: Path) -> list[Path]:
    """The `.npz` files that are the data at `path`. One among photographs is ignored."""
    if not path.is_dir():
        return [path] if path.suffix.lower() == ".npz" else []
    files = [path / e.name for e in folders.entries(path) if e.name.lower().endswith(".npz")]
    if any(file.stem.lower() in SPLIT_NAMES for file in files):
        return files
    return [] if files and folders.has_images(path) else files


def holds_features(files: list[Path]) -> bool:
    stems = {_stem(array.key) for file in files for array in _contents(file)}
    return bool(stems & set(FEATURES)) and "images" not in map(ROLES.get, stems)


def read_npz(files: list[Path], options: ReadOptions) -> StoredSplits:
    """The labelled splits in some `.npz` files, named by the `classes.txt` beside them."""
    found = _locate(files)
    _check_memory([array for roles in found.values() for each in roles.values() for array in each])
    if len(found) > 1 and "test" in found and _is_secret(found["test"].get("labels", [])):
        unlabelled = [array.key for array in found.pop("test").get("images", [])]
        report_left_out(files[0].parent, unlabelled, "test arrays with no labels")
    is_features = holds_features(files)
    images, labels, deep = {}, {}, options.deep
    for split in sorted(found, key=lambda split: split != "train"):
        images[split], labels[split] = _read_split(found[split], split, deep, is_features)
        deep = images[split].dtype != np.uint8 if deep is None else deep
        if not is_features:
            arrays.check_last_channel(images[split], str(found[split]["images"][0]))
    names, first = {}, next(iter(labels.values()))
    if first.dtype.kind != "U" and (file := files[0].with_name("classes.txt")).exists():
        names = read_class_names(file, first.min(), first.max(), options)
    splits = {}
    for split in found:
        one, *more = found[split]["images"]
        origin = f"{one} and {len(more)} more" if more else str(one)
        splits[split] = arrays.as_split(images[split], labels[split], origin, names, is_features)
    return splits


def all_arrays(files: list[Path]) -> Iterator[tuple[Path, str, np.ndarray]]:
    """Every array of numbers or text in some `.npz` files, with its file and its name."""
    for array in (array for file in files for array in _contents(file)):
        with contextlib.suppress(UserError):
            yield array.file, array.key, array.load()


def read_npz_images(files: list[Path], deep: bool) -> tuple[np.ndarray, Path]:
    """The test images in some `.npz` files, or the nearest to that, and where they are."""
    found = _locate(files)
    for split in ("test", "validation", "train"):
        if shards := found.get(split, {}).get("images"):
            _check_memory(shards)
            if holds_features(files):
                images = _joined(shards, [arrays.as_features(s.load(), str(s)) for s in shards])
            else:
                images = _joined(shards, [arrays.as_images(s.load(), str(s), deep) for s in shards])
                arrays.check_last_channel(images, str(shards[0]))
            return images, shards[0].file if len(shards) == 1 else shards[0].file.parent
    raise UserError(f"There is no array named 'image' in {listed(files)}.")


def _is_secret(labels: list[_Array]) -> bool:
    """Whether the labels are missing or all -1, as in a competition's test set."""
    return all(np.array_equal(np.unique(array.load()), [-1]) for array in labels)


def _read_split(
    roles: dict[str, list[_Array]], split: str, deep: bool | None, is_features: bool
) -> tuple[np.ndarray, np.ndarray]:
    images, labels = roles.get("images", []), roles.get("labels", [])
    if len(images) != len(labels):
        more, fewer, role = (images, labels, "labels")
        if len(labels) > len(images):
            more, fewer, role = (labels, images, "images")
        alone = next(array for array in more if array.file not in [other.file for other in fewer])
        raise UserError(
            f"{alone.file} has {alone.key!r} but no {split} {role}. Name the arrays 'image' and "
            f"'label', not {listed(array.key for array in _contents(alone.file))}."
        )
    # The shards are joined first, so that they all get one pixel scale.
    joined, where = _joined(images, [a.load() for a in images]), str(images[0])
    pixels = (
        arrays.as_features(joined, where) if is_features else arrays.as_images(joined, where, deep)
    )
    values = [
        arrays.as_labels(array.load(), str(array), count=shard.shape[0])
        for shard, array in zip(images, labels, strict=True)
    ]
    return pixels, np.concatenate(values)


def _joined(shards: list[_Array], loaded: list[np.ndarray]) -> np.ndarray:
    for shard, array in zip(shards, loaded, strict=True):
        if (array.shape[1:], array.dtype) != (loaded[0].shape[1:], loaded[0].dtype):
            raise UserError(f"{shards[0]} and {shard} are one split, but differ in shape or type.")
    return loaded[0] if len(loaded) == 1 else np.concatenate(loaded)


def _locate(files: list[Path]) -> _Found:
    """Each split's images and labels, from the names of the arrays and the files."""
    found: _Found = {}
    known = ROLES | dict.fromkeys(FEATURES, "images") if holds_features(files) else ROLES
    for file in files:
        contents = _contents(file)
        roles = {array: known.get(_stem(array.key)) for array in contents}
        unread = [array for array in contents if roles[array] is None]
        has_no_images = all(len(array.shape) < 3 for array in contents)
        is_stray = has_no_images and set(roles.values()) != {"labels"} and not split_in(file.stem)
        if is_stray and len(files) > 1:
            unread = contents
        elif unread == contents:
            keys = listed(array.key for array in contents)
            raise UserError(f"{file} needs arrays named 'image' and 'label', not {keys}.")
        if lost := [array.key for array in unread if len(array.shape) > 2]:
            raise UserError(
                f"{file} has images that would go unread: {listed(lost)}. Name the arrays "
                "x_train, y_train, x_test and y_test, or save the file without them."
            )
        report_left_out(file, [array.key for array in unread], "arrays with other names")
        for array in contents:
            if (role := roles[array]) and array not in unread:
                split = split_in(array.key) or split_in(file.stem) or "train"
                shards = found.setdefault(split, {}).setdefault(role, [])
                if shards and not _are_shards(shards[0], array):
                    raise UserError(
                        f"Both {shards[0]} and {array} could be the {split} {role}. Keep one of "
                        "them, or number the files of one split: train_1.npz, train_2.npz."
                    )
                shards.append(array)
    return found


def _stem(key: str) -> str:
    """An array's name without its split."""
    return "_".join(word for word in key.lower().split("_") if word not in SPLIT_WORDS)


def _are_shards(first: _Array, second: _Array) -> bool:
    patterns = {re.sub(r"\d+", "0", array.file.stem) for array in (first, second)}
    return first.key == second.key and len(patterns) == 1


def _contents(file: Path) -> list[_Array]:
    """The arrays in a file, from their headers alone."""
    found = []
    with _naming_damage(file), zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                is_short = np.lib.format.read_magic(member) == (1, 0)
                headers = np.lib.format.read_array_header_1_0, np.lib.format.read_array_header_2_0
                shape, _, dtype = headers[not is_short](member)
            size = math.prod(shape) * dtype.itemsize
            found.append(_Array(file, name.removesuffix(".npy"), shape, size))
    return found


def _check_memory(wanted: list[_Array]) -> None:
    needed, limit = sum(array.size for array in wanted), psutil.virtual_memory().total // 2
    if needed > limit:
        raise UserError(
            f"The arrays, such as {max(wanted, key=lambda array: array.size)}, hold "
            f"{needed / 1e9:,.1f} GB. The limit is half of this machine's memory, "
            f"{limit / 1e9:.1f} GB. Save the images in class folders, which are streamed."
        )


@contextlib.contextmanager
def _naming_damage(what: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, zlib and NumPy raise many kinds for a damaged file
        if "allow_pickle" in str(error):
            raise UserError(
                f"{what} holds Python objects, which are unsafe to load. Save text from pandas "
                "with .to_numpy(str), and keep images of mixed sizes in class folders."
            ) from None
        raise UserError(f"Cannot read {what}: {error}.") from None
