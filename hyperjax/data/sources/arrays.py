"""Data in arrays: `.npz` files as people save them, and scikit-learn's digits."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
from jaxtyping import Int, UInt8

from hyperjax.data import folders
from hyperjax.data.images.pictures import ArrayPictures
from hyperjax.data.sources.examples import PART_NAMES, Examples, Parts, listed
from hyperjax.data.sources.tables import composed, read_class_names
from hyperjax.errors import UserError

# What an array's name may be, besides its part, in lower case. `np.savez(file, x, y)` gives arr_0.
ROLES = {
    **dict.fromkeys(["image", "images", "img", "imgs", "x", "data", "arr_0"], "images"),
    **dict.fromkeys(["label", "labels", "y", "target", "targets", "arr_1"], "labels"),
}

Location = tuple[Path, str]  # A file, and the name of an array in it.


def npz_files(path: Path) -> list[Path]:
    """The `.npz` files that are the data at `path`. A stray one among photographs is not."""
    if not path.is_dir():
        return [path] if path.suffix.lower() == ".npz" else []
    files = [path / e.name for e in folders.entries(path) if e.name.lower().endswith(".npz")]
    named = [file for file in files if file.stem.lower() in PART_NAMES]
    return named or ([] if folders.has_images(path) else files)


def read_npz(files: list[Path]) -> Parts:
    """The labelled parts in some `.npz` files, named by the `classes.txt` beside them."""
    found = _locate(files)
    if "train" not in found:
        raise UserError(
            f"There is no training data in {listed(files)}: expected train.npz, or arrays such "
            "as x_train and y_train."
        )
    images, labels = {}, {}
    for part, arrays in found.items():
        if missing := {"images", "labels"} - set(arrays):
            ((file, key),) = arrays.values()
            raise UserError(
                f"{file} has {key!r} but no {part} {missing.pop()}. Name the arrays 'image' and "
                f"'label', not {listed(_keys(file))}."
            )
        images[part] = as_images(*_load(*arrays["images"]))
        labels[part] = _as_labels(*_load(*arrays["labels"]), count=len(images[part]))
    names = _class_names(files[0].with_name("classes.txt"), labels["train"])
    parts = {}
    for part in found:
        values, indices = np.unique(labels[part], return_inverse=True)
        class_names = tuple(names.get(value, composed(str(value))) for value in values.tolist())
        parts[part] = Examples(ArrayPictures(images[part]), indices.astype(np.int32), class_names)
    return parts


def read_npz_images(files: list[Path]) -> tuple[UInt8[np.ndarray, "n h w c"], Path]:
    """The test images in some `.npz` files, or the nearest to that, and the file they are in."""
    found = _locate(files)
    for part in ("test", "validation", "train"):
        if location := found.get(part, {}).get("images"):
            return as_images(*_load(*location)), location[0]
    raise UserError(f"There is no array named 'image' in {listed(files)}.")


def read_digits() -> Parts:
    """1,797 handwritten digits of 8 x 8 pixels. Every fifth of each class is for testing."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images, labels = as_images(digits.images / 16, "digits"), digits.target.astype(np.int32)
    is_test = np.zeros(len(labels), bool)
    for digit in range(10):
        is_test[np.flatnonzero(labels == digit)[4::5]] = True
    return {
        part: Examples(ArrayPictures(images[rows]), labels[rows], tuple("0123456789"))
        for part, rows in (("train", ~is_test), ("test", is_test))
    }


def as_images(array: np.ndarray, where: str) -> UInt8[np.ndarray, "n h w c"]:
    """A batch of images in any usual layout and type, as uint8 with channels last."""
    shape = array.shape
    if array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and shape[1] in (1, 3) and shape[3] > 4:
        array = array.transpose(0, 2, 3, 1)
    if array.ndim != 4 or array.shape[3] > 4 or array.size == 0:
        raise UserError(
            f"{where} has the shape {shape}. Images must be (count, height, width) or "
            "(count, height, width, channels), with at least one image and at most 4 channels."
        )
    if array.dtype.kind not in "buif":
        raise UserError(f"{where} holds {array.dtype}, not pixel values.")
    if array.dtype != np.uint8:
        low, high = array.min(), array.max()
        if array.dtype.kind in "bf" and low >= 0 and high <= 1:
            array = np.rint(array * np.float32(255))
        elif not (low >= 0 and high <= 255 and (array.dtype.kind != "f" or high >= 16)):
            raise UserError(
                f"{where} has values from {low} to {high}. Pixels must run from 0 to 255, or "
                "from 0 to 1 as floats: save them before any normalisation."
            )
        elif array.dtype.kind == "f":
            array = np.rint(array)
    return np.ascontiguousarray(array, np.uint8)


def _as_labels(array: np.ndarray, where: str, count: int) -> np.ndarray:
    """One whole number or name an image, from a vector, a column or one-hot rows."""
    if array.shape in ((count, 1), (1, count)):
        array = array.ravel()
    elif array.ndim == 2 and array.dtype.kind in "buif" and _is_one_hot(array):
        array = array.argmax(axis=1)
    if array.shape != (count,):
        raise UserError(
            f"{where} has the shape {array.shape}, but {count} images need one label each."
        )
    if array.dtype.kind in "SU":
        return np.char.decode(array, errors="replace") if array.dtype.kind == "S" else array
    if array.dtype.kind not in "buif":
        raise UserError(f"{where} holds {array.dtype}, not labels.")
    if len(wrong := array[~np.isfinite(array) | (array < 0) | (array != np.rint(array))]):
        raise UserError(
            f"{where} has the label {wrong[0]}. Labels must be whole numbers from 0, or names."
        )
    return array.astype(np.int64)


def _is_one_hot(array: np.ndarray) -> bool:
    return bool(np.isin(array, (0, 1)).all() and (array.sum(axis=1) == 1).all())


def _class_names(file: Path, labels: Int[np.ndarray, " n"]) -> dict[int, str]:
    """The name of each numeric label. A count that does not fit could shift every name."""
    if labels.dtype.kind == "U" or not file.exists():
        return {}
    names, low, high = read_class_names(file), labels.min(), labels.max()
    if len(names) == high + 1:
        return dict(enumerate(names))
    if len(names) == high and low == 1:
        return dict(enumerate(names, start=1))
    raise UserError(
        f"{file} has {len(names)} names, but the training labels run from {low} to {high}. "
        "It needs one line for each label, and no header."
    )


def _locate(files: list[Path]) -> dict[str, dict[str, Location]]:
    """Where each part's images and labels are, from the names of the arrays and the files."""
    found: dict[str, dict[str, Location]] = {}
    for file in files:
        keys, recognised = _keys(file), False
        for key in keys:
            words = key.lower().split("_")
            role = ROLES.get("_".join(word for word in words if word not in PART_NAMES))
            if role is None:
                continue
            words += file.stem.lower().replace("-", "_").split("_")
            part = next((PART_NAMES[word] for word in words if word in PART_NAMES), "train")
            first = found.setdefault(part, {}).setdefault(role, (file, key))
            if first != (file, key):
                raise UserError(
                    f"Both {first[1]!r} in {first[0]} and {key!r} in {file} could be the {part} "
                    f"{role}. Keep one of them."
                )
            recognised = True
        if not recognised:
            raise UserError(f"{file} needs arrays named 'image' and 'label', not {listed(keys)}.")
    return found


def _keys(file: Path) -> list[str]:
    try:
        with zipfile.ZipFile(file) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except (OSError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot read {file} as an .npz file: {error}.") from None


def _load(file: Path, key: str) -> tuple[np.ndarray, str]:
    """An array, and what to call it in a message."""
    where = f"{key!r} in {file}"
    try:
        with np.load(file, allow_pickle=False) as archive:
            return np.asarray(archive[key]), where
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise UserError(
                f"{where} holds Python objects, which are unsafe to load. Save numbers or "
                "strings, and keep images of mixed sizes in class folders."
            ) from None
        raise UserError(f"Cannot read {where}: {error}.") from None
