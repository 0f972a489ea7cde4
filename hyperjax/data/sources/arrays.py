"""Images and labels in arrays of any usual layout and type, and scikit-learn's digits."""

import numpy as np

from hyperjax.data.images.stored import ArrayImages, StoredImages
from hyperjax.data.sources.splits import StoredSplit, StoredSplits
from hyperjax.data.sources.tables.text import composed
from hyperjax.errors import UserError

_DARKEST_PEAK = 16  # Floats that stay below this, and are not from 0 to 1, have been normalised.


class FeatureRows(ArrayImages):
    """Another network's features, which stand in for images of one pixel and many channels."""

    def in_eight_bits(self, pixel_range: object) -> StoredImages:
        return self


def as_features(array: np.ndarray, where: str, width: int | None = None) -> np.ndarray:
    """Rows of features as float32 (n, 1, 1, d). `width` is the d that they must have."""
    rows = array.reshape(len(array), -1) if array.shape[1:-1] == (1, 1) else array
    if (
        rows.ndim != 2
        or rows.dtype.kind not in "iuf"
        or not rows.size
        or width not in (None, rows.shape[1])
    ):
        raise UserError(
            f"{where} must hold one row of {width or 'numeric'} features for each image, not "
            f"{array.dtype} of shape {array.shape}."
        )
    rows = np.ascontiguousarray(rows, np.float32)
    if count := np.sum(~np.isfinite(rows).all(-1)):
        raise UserError(f"{where} has NaN or infinite features in {count:,} rows.")
    return rows[:, None, None]


def read_digits() -> StoredSplits:
    """1,797 handwritten digits of 8 x 8 pixels. Every fifth of each class is for testing."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images, labels = as_images(digits.images / 16, "digits", False), digits.target.astype(np.int32)
    is_test = np.zeros(len(labels), bool)
    for digit in range(10):
        is_test[np.flatnonzero(labels == digit)[4::5]] = True
    names, origin = tuple("0123456789"), "scikit-learn's digits"
    return {
        split: StoredSplit(ArrayImages(images[rows]), labels[rows], names, origin)
        for split, rows in (("train", ~is_test), ("test", is_test))
    }


def as_split(
    images: np.ndarray, labels: np.ndarray, origin: str, names: dict[int, str], is_features: bool
) -> StoredSplit:
    """Arrays as a split. A class is named by `names`, or else by its label."""
    values, indices = np.unique(labels, return_inverse=True)
    class_names = tuple(names.get(value, composed(str(value))) for value in values.tolist())
    first_label = min(names, default=None)
    return StoredSplit(
        (FeatureRows if is_features else ArrayImages)(images),
        indices.astype(np.int32),
        class_names,
        origin,
        first_label,
    )


def as_images(array: np.ndarray, where: str, deep: bool | None) -> np.ndarray:
    """A batch of images with channels last: as uint8, unless they are `deep`.

    If `deep` is None, they are deep when their values need more than 8 bits.
    """
    shape = array.shape
    if array.ndim == 3:
        array = array[..., None]
    elif array.ndim == 4 and shape[1] in (1, 3) and shape[3] > 4:
        array = array.transpose(0, 2, 3, 1)
    if array.ndim == 2:
        raise UserError(
            f"{where} has the shape {shape}, which is not that of images. If its rows are "
            "features, name the array 'features'; if they are pixels, reshape them."
        )
    if array.ndim != 4 or array.shape[3] > 4 or array.size == 0:
        raise UserError(
            f"{where} has the shape {shape}. Images must be (count, height, width) or "
            "(count, height, width, channels), with at least one image and at most 4 channels."
        )
    if array.dtype.kind not in "buif":
        raise UserError(f"{where} holds {array.dtype}, not pixel values.")
    if array.dtype == np.uint8:
        return np.ascontiguousarray(array)
    low, high, is_float = array.min(), array.max(), array.dtype.kind in "bf"
    is_measured = np.isfinite([low, high]).all() and (not is_float or high >= _DARKEST_PEAK)
    if deep is None:
        deep = bool(is_measured and (low < 0 or high > 255))
    if deep and np.isfinite([low, high]).all():
        return np.ascontiguousarray(array)
    if is_float and low >= 0 and high <= 1:
        array = array * np.float32(255)
    elif not (is_measured and low >= 0 and high <= 255):
        raise UserError(
            f"{where} has values from {low} to {high}. Pixels must run from 0 to 255, or from 0 "
            "to 1 as floats, or be as deep as the training images: save them before any "
            "normalisation."
        )
    return np.ascontiguousarray(np.rint(array) if is_float else array, np.uint8)


def check_last_channel(images: np.ndarray, where: str) -> None:
    """Refuse a second or fourth channel that holds data, since it would be read as opacity."""
    if images.shape[-1] in (2, 4):
        last = images[..., -1]
        if images.dtype != np.uint8 or np.mean((last == 0) | (last == 255)) < 0.5:
            raise UserError(
                f"{where} has {images.shape[-1]} channels, and the last does not look like "
                "opacity, which is mostly 0 or 255. Keep one channel, or three."
            )


def as_labels(array: np.ndarray, where: str, count: int) -> np.ndarray:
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
