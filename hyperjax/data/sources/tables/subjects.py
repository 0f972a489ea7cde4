"""Which images show one subject, by the further columns of a label table."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from hyperjax.data.sources.splits import joined_groups


def find_subjects(
    columns: Mapping[str, Mapping[str, str]], label_of: Mapping[str, str]
) -> tuple[list[str], dict[str, int]]:
    """The headings of the columns that name subjects, and a subject's number for each file.

    `columns` has, by heading, the cell of each file that has one. Images are of one subject if any
    such column says so, as a patient's column does for several lesions.
    """
    headings = [name for name, cells in columns.items() if _names_subjects(cells, label_of)]
    if not headings:
        return [], {}
    # An image with an empty cell is a subject by itself.
    values = [[columns[name].get(file, f"\t{file}") for file in label_of] for name in headings]
    return headings, dict(
        zip(label_of, joined_groups(*map(np.array, values)).tolist(), strict=True)
    )


def _names_subjects(cells: Mapping[str, str], label_of: Mapping[str, str]) -> bool:
    """Whether the values repeat, each within one class, and most classes have several."""
    pairs = {(cell, label_of[file]) for file, cell in cells.items() if file in label_of}
    if not len(pairs) == len(dict(pairs)) < len(cells):
        return False
    per_class = Counter(label for _, label in pairs)
    return 2 * sum(count > 1 for count in per_class.values()) >= len(per_class) > 0
