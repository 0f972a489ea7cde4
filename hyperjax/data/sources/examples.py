"""What a reader of any format returns: labelled pictures, and the parts of a data set."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from hyperjax.data.images.pictures import Pictures
from hyperjax.errors import UserError

#: The names that people give to the parts of a data set, in lower case.
PART_NAMES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}


def listed(names: Iterable[object], limit: int = 8) -> str:
    """Some names, quoted, for a message."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more


class Examples(NamedTuple):
    """Pictures with labels that index `class_names`."""

    pictures: Pictures
    labels: Int[np.ndarray, " n"]
    class_names: tuple[str, ...]

    @classmethod
    def named(cls, pictures: Pictures, classes: Sequence[str]) -> "Examples":
        """From the name of each picture's class. Labels follow the sorted names."""
        label_of = {name: label for label, name in enumerate(sorted(set(classes)))}
        labels = np.array([label_of[name] for name in classes], np.int32)
        return cls(pictures, labels, tuple(label_of))

    def with_classes(self, class_names: tuple[str, ...], part: str) -> "Examples":
        """The same examples, labelled as the training classes are."""
        label_of = {name: label for label, name in enumerate(class_names)}
        if unknown := [name for name in self.class_names if name not in label_of]:
            raise UserError(
                f"The {part} data has classes with no training images: {listed(unknown)}."
            )
        renumbered = np.array([label_of[name] for name in self.class_names], np.int32)
        return Examples(self.pictures, renumbered[self.labels], class_names)


#: By part: "train", and perhaps "validation" and "test".
Parts = dict[str, Examples]
