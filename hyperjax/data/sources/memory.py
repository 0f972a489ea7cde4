"""Labelled images that a program hands over as arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np

from hyperjax.data.sources import arrays
from hyperjax.data.sources.examples import PART_WORDS, Parts, Reading, listed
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


def read_arrays(source: Arrays, reading: Reading) -> Parts:
    pairs = source if isinstance(source, Mapping) else {"train": source}
    names = {PART_WORDS.get(str(name).lower(), ""): name for name in pairs}
    if "" in names or len(names) < len(pairs):
        raise UserError(
            f"The parts of the data are train, validation and test, not {listed(pairs)}."
        )
    parts, deep = {}, reading.deep
    for part in sorted(names, key=lambda part: part != "train"):
        pair, where = pairs[names[part]], f"The array of {part}"
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise UserError(f"The {part} data must be a pair: (images, labels).")
        try:
            pixels, values = map(np.asarray, pair)
        except ValueError as error:
            raise UserError(f"The {part} images must all have one shape: {error}") from None
        if is_features := holds_features(source):
            images = arrays.as_features(pixels, f"{where} features")
        else:
            images = arrays.as_images(pixels, f"{where} images", deep)
            arrays.check_last_channel(images, f"{where} images")
            deep = images.dtype != np.uint8 if deep is None else deep
        # pandas keeps text as Python objects.
        values = np.array(values.tolist()) if values.dtype == object else values
        labels = arrays.as_labels(values, f"{where} labels", len(images))
        parts[part] = arrays.as_examples(images, labels, describe(source), {}, is_features)
    return parts
