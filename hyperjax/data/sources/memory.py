"""Labelled images that a program hands over as arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np

from hyperjax.data.sources import arrays
from hyperjax.data.sources.splits import SPLIT_WORDS, ReadOptions, StoredSplits, listed
from hyperjax.errors import UserError

#: A pair of images and labels, or such a pair for each of "train", "validation" and "test".
Arrays = Sequence[Any] | Mapping[str, Sequence[Any]]
#: A path, or arrays.
Source = Any


def is_arrays(source: Source) -> TypeGuard[Arrays]:
    return isinstance(source, tuple | list | Mapping)


def describe(source: Source) -> str:
    return "the arrays in memory" if is_arrays(source) else str(source)


def holds_features(source: Arrays) -> bool:
    """Whether each example is one row of numbers, rather than an image."""
    try:
        pair = next(iter(source.values())) if isinstance(source, Mapping) else source
        return np.ndim(pair[0][0]) == 1
    except (TypeError, LookupError, StopIteration):  # `read_arrays` says what is wrong with it
        return False


def read_arrays(source: Arrays, options: ReadOptions) -> StoredSplits:
    pairs = source if isinstance(source, Mapping) else {"train": source}
    names = {SPLIT_WORDS.get(str(name).lower(), ""): name for name in pairs}
    if "" in names or len(names) < len(pairs):
        raise UserError(
            f"The splits of the data are train, validation and test, not {listed(pairs)}."
        )
    splits, deep = {}, options.deep
    for split in sorted(names, key=lambda split: split != "train"):
        pair, where = pairs[names[split]], f"The array of {split}"
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise UserError(f"The {split} data must be a pair: (images, labels).")
        try:
            pixels, values = map(np.asarray, pair)
        except ValueError as error:
            raise UserError(f"The {split} images must all have one shape: {error}") from None
        if is_features := holds_features(source):
            images = arrays.as_features(pixels, f"{where} features")
        else:
            images = arrays.as_images(pixels, f"{where} images", deep)
            arrays.check_last_channel(images, f"{where} images")
            deep = images.dtype != np.uint8 if deep is None else deep
        # pandas keeps text as Python objects.
        values = np.array(values.tolist()) if values.dtype == object else values
        labels = arrays.as_labels(values, f"{where} labels", len(images))
        splits[split] = arrays.as_split(images, labels, describe(source), {}, is_features)
    return splits
