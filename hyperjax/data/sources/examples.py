"""What a reader of any format returns: labelled pictures, and the parts of a data set."""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from hyperjax.data.images.pictures import Pictures
from hyperjax.errors import UserError

#: The usual names of the parts of a data set, in lower case.
PART_NAMES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
PART_WORDS = PART_NAMES | {
    "trainval": "train",
    **dict.fromkeys(["dev", "eval", "evaluation", "holdout"], "validation"),
}

logger = logging.getLogger(__name__)


def part_in(name: str) -> str | None:
    """The part of a data set that a name speaks of, if it is exactly one.

    >>> [part_in(name) for name in ("seg_train", "val2017", "TestSet", "contest", "train_or_test")]
    ['train', 'validation', 'test', None, None]
    """
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
    stems = (re.sub(r"(dataset|set|data|images|imgs|labels)$", "", word) for word in words)
    parts = {PART_WORDS[stem] for stem in stems if stem in PART_WORDS}
    return parts.pop() if len(parts) == 1 else None


def listed(names: Iterable[object], limit: int = 8) -> str:
    """Some names, quoted, for a message."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more


def report_left_out(where: Path | str, names: Sequence[object], reason: str) -> None:
    """Whatever looks like data and is not read must be named."""
    if names:
        logger.warning("In %s, left out %s: %s.", where, reason, listed(names))


class Examples(NamedTuple):
    """Pictures with labels that index `class_names`, and where they were found."""

    pictures: Pictures
    labels: Int[np.ndarray, " n"]
    class_names: tuple[str, ...]
    origin: str
    first_label: int | None = None  # the number that the first line of `classes.txt` names

    @classmethod
    def named(cls, pictures: Pictures, classes: Sequence[str], origin: object) -> "Examples":
        """From the name of each picture's class. Labels follow the sorted names."""
        label_of = {name: label for label, name in enumerate(sorted(set(classes)))}
        labels = np.array([label_of[name] for name in classes], np.int32)
        return cls(pictures, labels, tuple(label_of), str(origin))

    def with_classes(self, class_names: tuple[str, ...], part: str) -> "Examples":
        """The same examples, labelled as the training classes are."""
        label_of = {name: label for label, name in enumerate(class_names)}
        if unknown := [name for name in self.class_names if name not in label_of]:
            raise UserError(
                f"The {part} data has classes with no training images: {listed(unknown)}. "
                f"The training classes are {listed(class_names)}."
            )
        renumbered = np.array([label_of[name] for name in self.class_names], np.int32)
        return self._replace(labels=renumbered[self.labels], class_names=class_names)


#: By part: "train", "validation" and "test", or some of them.
Parts = dict[str, Examples]


class Reading(NamedTuple):
    """How a source is to be read.

    Attributes:
        deep: Whether arrays of a wider type than uint8 are deep. None judges by the training ones.
        some_classes: It is test data, which may lack some of the names in `classes.txt`.
        first_label: What that file started at in training, for such data that leaves it open.
        format_1: Find the very images that the release of format 1 found, for a run that it began.
    """

    deep: bool | None = None
    some_classes: bool = False
    first_label: int | None = None
    format_1: bool = False
