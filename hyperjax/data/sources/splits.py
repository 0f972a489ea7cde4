"""What a reader of any format returns: the labelled images of each split of a data set."""

import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, Integer

from hyperjax.data.images.stored import StoredImages
from hyperjax.errors import UserError

#: The usual names of the splits of a data set, in lower case.
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
SPLIT_WORDS = SPLIT_NAMES | {
    "trainval": "train",
    **dict.fromkeys(["dev", "eval", "evaluation", "holdout"], "validation"),
}

logger = logging.getLogger(__name__)


def split_in(name: str) -> str | None:
    """The split that a name stands for, if its words name exactly one.

    >>> [split_in(name) for name in ("seg_train", "val2017", "TestSet", "contest", "train_or_test")]
    ['train', 'validation', 'test', None, None]
    """
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
    stems = (re.sub(r"(dataset|set|data|images|imgs|labels)$", "", word) for word in words)
    splits = {SPLIT_WORDS[stem] for stem in stems if stem in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def listed(names: Iterable[object], limit: int = 8) -> str:
    """Some names, quoted, for a message."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more


def report_left_out(where: Path | str, names: Sequence[object], reason: str) -> None:
    """Warn of anything that looks like data and is not read."""
    if names:
        logger.warning("In %s, left out %s: %s.", where, reason, listed(names))


#: One number for each image. Images with equal numbers stay on one side of a drawn split.
Groups = Integer[np.ndarray, " n"]


def joined_groups(*columns: np.ndarray) -> Groups:
    """Groups of the images that are linked by equal values in any of the `columns`."""
    from scipy.sparse import coo_array, csgraph

    count, found = len(columns[0]), [np.unique(column, True, True) for column in columns]
    firsts = np.concatenate([first[group] for _, first, group in found])
    edges = np.ones(len(firsts)), (np.tile(np.arange(count), len(columns)), firsts)
    return csgraph.connected_components(coo_array(edges, (count, count)), directed=False)[1]


class Subjects(NamedTuple):
    """The `numbers` of some images' subjects, and the `columns` of a table that gave them."""

    columns: list[str]
    numbers: Groups

    @property
    def distinct(self) -> int:
        return len(np.unique(self.numbers))

    def take(self, indices: np.ndarray) -> "Subjects":
        return self._replace(numbers=self.numbers[indices])


class StoredSplit(NamedTuple):
    """Stored images with labels that index `class_names`, and where they were found."""

    stored: StoredImages
    labels: Int[np.ndarray, " n"]
    class_names: tuple[str, ...]
    origin: str
    first_label: int | None = None  # the number that the first line of `classes.txt` names
    subjects: Subjects | None = None
    is_from_table: bool = False

    @classmethod
    def named(cls, stored: StoredImages, classes: Sequence[str], origin: object) -> "StoredSplit":
        """From the name of each image's class. Labels follow the sorted names."""
        label_of = {name: label for label, name in enumerate(sorted(set(classes)))}
        labels = np.array([label_of[name] for name in classes], np.int32)
        return cls(stored, labels, tuple(label_of), str(origin))

    def with_classes(self, class_names: tuple[str, ...], split: str) -> "StoredSplit":
        """The same images, labelled as the training classes are."""
        label_of = {name: label for label, name in enumerate(class_names)}
        if unknown := [name for name in self.class_names if name not in label_of]:
            raise UserError(
                f"The {split} data has classes with no training images: {listed(unknown)}. "
                f"The training classes are {listed(class_names)}."
            )
        renumbered = np.array([label_of[name] for name in self.class_names], np.int32)
        return self._replace(labels=renumbered[self.labels], class_names=class_names)


#: By split: "train", "validation" and "test", or some of them.
StoredSplits = dict[str, StoredSplit]


class ReadOptions(NamedTuple):
    """How a source is to be read.

    Attributes:
        deep: Whether arrays of a wider type than uint8 have more than 8 bits a pixel. None judges
            by the training images.
        some_classes: The source is test data, which may lack some of the names in `classes.txt`.
        first_label: The label, 0 or 1, that the first line of `classes.txt` named in training.
            Test data that lacks the first and the last class does not show it.
    """

    deep: bool | None = None
    some_classes: bool = False
    first_label: int | None = None
