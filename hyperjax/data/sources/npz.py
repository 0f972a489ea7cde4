"""`.npz` files as people save them: which arrays are which part's images and labels."""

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
from hyperjax.data.sources.examples import (
    PART_NAMES,
    PART_WORDS,
    Parts,
    Reading,
    listed,
    part_in,
    report_left_out,
)
from hyperjax.data.sources.tables import read_class_names
from hyperjax.errors import UserError

# What an array's name may be, besides its part, in lower case. `np.savez(file, x, y)` gives arr_0.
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


_Found = dict[str, dict[str, list[_Array]]]  # By part and role. Several are shards.


def npz_files(path: Path, format_1: bool = False) -> list[Path]:
    """The `.npz` files that are the data at `path`. A stray one among photographs is not."""
    if not path.is_dir():
        return [path] if path.suffix.lower() == ".npz" else []
    files = [path / e.name for e in folders.entries(path) if e.name.lower().endswith(".npz")]
    if named := [file for file in files if file.stem.lower() in PART_NAMES]:
        return named if format_1 else files
    return [] if files and folders.has_images(path) else files


def holds_features(files: list[Path]) -> bool:
    stems = {_stem(array.key) for file in files for array in _contents(file)}
    return bool(stems & set(FEATURES)) and "images" not in map(ROLES.get, stems)


def read_npz(files: list[Path], reading: Reading) -> Parts:
    """The labelled parts in some `.npz` files, named by the `classes.txt` beside them."""
    found = _locate(files, reading.format_1)
    _check_memory([array for roles in found.values() for each in roles.values() for array in each])
    if len(found) > 1 and "test" in found and _is_secret(found["test"].get("labels", [])):
        unlabelled = [array.key for array in found.pop("test").get("images", [])]
        report_left_out(files[0].parent, unlabelled, "test arrays with no labels")
    is_features = holds_features(files)
    images, labels, deep = {}, {}, reading.deep
    for part in sorted(found, key=lambda part: part != "train"):
        images[part], labels[part] = _read_part(found[part], part, deep, is_features)
        deep = images[part].dtype != np.uint8 if deep is None else deep
        if not (reading.format_1 or is_features):
            arrays.check_last_channel(images[part], str(found[part]["images"][0]))
    names, first = {}, next(iter(labels.values()))
    if first.dtype.kind != "U" and (file := files[0].with_name("classes.txt")).exists():
        names = read_class_names(file, first.min(), first.max(), reading)
    parts = {}
    for part in found:
        one, *more = found[part]["images"]
        origin = f"{one} and {len(more)} more" if more else str(one)
        parts[part] = arrays.as_examples(images[part], labels[part], origin, names, is_features)
    return parts


def read_npz_images(files: list[Path], deep: bool) -> tuple[np.ndarray, Path]:
    """The test images in some `.npz` files, or the nearest to that, and where they are."""
    found = _locate(files, format_1=False)
    for part in ("test", "validation", "train"):
        if shards := found.get(part, {}).get("images"):
            _check_memory(shards)
            if holds_features(files):
                images = _joined(shards, [arrays.as_features(s.load(), str(s)) for s in shards])
            else:
                images = _joined(shards, [arrays.as_images(s.load(), str(s), deep) for s in shards])
                arrays.check_last_channel(images, str(shards[0]))
            return images, shards[0].file if len(shards) == 1 else shards[0].file.parent
    raise UserError(f"There is no array named 'image' in {listed(files)}.")


def _is_secret(labels: list[_Array]) -> bool:
    return all(np.array_equal(np.unique(array.load()), [-1]) for array in labels)


def _read_part(
    roles: dict[str, list[_Array]], part: str, deep: bool | None, is_features: bool
) -> tuple[np.ndarray, np.ndarray]:
    images, labels = roles.get("images", []), roles.get("labels", [])
    if len(images) != len(labels):
        more, fewer, role = (images, labels, "labels")
        if len(labels) > len(images):
            more, fewer, role = (labels, images, "images")
        alone = next(array for array in more if array.file not in [other.file for other in fewer])
        raise UserError(
            f"{alone.file} has {alone.key!r} but no {part} {role}. Name the arrays 'image' and "
            f"'label', not {listed(array.key for array in _contents(alone.file))}."
        )
    # Joined first, so that all shards are judged to be of one depth.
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
            raise UserError(f"{shards[0]} and {shard} are one part, but differ in shape or type.")
    return loaded[0] if len(loaded) == 1 else np.concatenate(loaded)


def _locate(files: list[Path], format_1: bool) -> _Found:
    """Each part's images and labels, from the names of the arrays and the files."""
    found: _Found = {}
    known = ROLES | dict.fromkeys(FEATURES * holds_features(files), "images")
    for file in files:
        contents = _contents(file)
        roles = {array: known.get(_stem(array.key, format_1)) for array in contents}
        unread = [array for array in contents if roles[array] is None]
        has_no_images = all(len(array.shape) < 3 for array in contents)
        is_stray = has_no_images and set(roles.values()) != {"labels"} and not part_in(file.stem)
        if is_stray and len(files) > 1 and not format_1:
            unread = contents
        elif unread == contents:
            keys = listed(array.key for array in contents)
            raise UserError(f"{file} needs arrays named 'image' and 'label', not {keys}.")
        if not format_1 and (lost := [array.key for array in unread if len(array.shape) > 2]):
            raise UserError(
                f"{file} has images that would go unread: {listed(lost)}. Name the arrays "
                "x_train, y_train, x_test and y_test, or save the file without them."
            )
        report_left_out(file, [array.key for array in unread], "arrays with other names")
        for array in contents:
            if (role := roles[array]) and array not in unread:
                part = _part(array, format_1)
                shards = found.setdefault(part, {}).setdefault(role, [])
                if shards and not _are_shards(shards[0], array):
                    raise UserError(
                        f"Both {shards[0]} and {array} could be the {part} {role}. Keep one of "
                        "them, or number the files of one part: train_1.npz, train_2.npz."
                    )
                shards.append(array)
    return found


def _part(array: _Array, format_1: bool) -> str:
    if format_1:
        words = f"{array.key}_{array.file.stem.replace('-', '_')}".lower().split("_")
        return next((PART_NAMES[word] for word in words if word in PART_NAMES), "train")
    return part_in(array.key) or part_in(array.file.stem) or "train"


def _stem(key: str, format_1: bool = False) -> str:
    """An array's name without its part."""
    parts = PART_NAMES if format_1 else PART_WORDS
    return "_".join(word for word in key.lower().split("_") if word not in parts)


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
                f"{what} holds Python objects, which are unsafe to load. Save numbers or "
                "strings, and keep images of mixed sizes in class folders."
            ) from None
        raise UserError(f"Cannot read {what}: {error}.") from None
