"""Which columns of a table hold the images, their labels and their splits."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

from hyperjax.data.sources import folders
from hyperjax.data.sources.splits import listed, split_in
from hyperjax.data.sources.tables import text
from hyperjax.data.sources.tables.image_index import ImageIndex
from hyperjax.errors import UserError

# In lower case, without spaces or underscores.
LABEL_HEADINGS = (
    *("label", "labels", "class", "classname", "classid", "category", "categoryid", "target"),
    *("level", "species", "breed", "diagnosis", "dx", "choice"),
)
SPLIT_HEADINGS = ("split", "set", "subset", "partition", "usage", "phase")
FLAG_HEADINGS = {"isvalid": "validation", "isval": "validation", "istest": "test"}
_FILE_HEADING = re.compile(r"(image|img)?(file)?(name|path|id)?")
_ROW_NUMBERS = re.compile(r"|index|row|unnamed:?\d*")
_ROWS_TO_JUDGE = 200
ZERO_OR_ONE = re.compile(r"[01]([.,]0+)?([eE][+-]?0+)?")


class Columns(NamedTuple):
    delimiter: str
    header: list[str]  # empty if the table has none
    headings: list[str]  # one for each column, simplified
    first_line: int  # the number of the first line below the header
    file: int
    labels: list[int]  # one column, or else one for each class, with a 1 for the image's
    split: int | None

    @property
    def label_heading(self) -> str:
        return self.headings[self.labels[0]]


def find_columns(table: Path, index: ImageIndex, needs_heading: bool) -> Columns | None:
    """A table's columns, or None if it has no column of images or no column of labels.

    With `needs_heading`, the labels must have one of the usual headings.
    """
    delimiter, rows, found = max(
        (_first_rows(table, delimiter, index) for delimiter in text.DELIMITERS),
        key=lambda attempt: max(map(_variety, attempt[2]), default=0),
    )
    if not (most := max(map(_variety, found), default=0)):
        return None
    naming = [column for column, files in enumerate(found) if _variety(files) >= max(most - 1, 1)]
    start = min(next(i for i, files in enumerate(found[column]) if files) for column in naming)
    line, header = _header(rows[:start]) or (0, [])
    headings = list(map(_simplified, header)) or [""] * len(rows[start][1])
    if needs_heading and not set(headings) & set(LABEL_HEADINGS):
        return None

    # If images are numbered, then row numbers and numeric labels name images too.
    naming = [i for i in naming if i < len(headings) and headings[i] not in LABEL_HEADINGS]
    naming = [i for i in naming if not _ROW_NUMBERS.fullmatch(headings[i])] or naming
    naming = [i for i in naming if _FILE_HEADING.fullmatch(headings[i])] or naming
    naming = [i for i in naming if folders.is_image(rows[start][1][i])] or naming
    if not naming:
        return None
    names = header or [f"column {number}" for number, _ in enumerate(headings, 1)]
    if any(found[column] != found[naming[0]] for column in naming):
        choices = listed(names[i] for i in naming)
        raise UserError(f"In {table}, the images could be any of {choices}. Head them 'filename'.")

    splits = (*SPLIT_HEADINGS, *FLAG_HEADINGS)
    split = next((headings.index(heading) for heading in splits if heading in headings), None)
    labels = [i for i in range(len(headings)) if i not in (*naming, split)]
    labels = [i for i in labels if not (header and _ROW_NUMBERS.fullmatch(headings[i]))]
    labels = [i for i in labels if headings[i] in LABEL_HEADINGS] or labels
    labels = [i for i in labels if headings[i] == "label"] or labels
    cells = ("".join(row[i : i + 1]) for i in labels for _, row in rows[start:])
    may_be_flags = header and len(labels) > 1 and not set(headings) & set(LABEL_HEADINGS)
    is_one_hot = may_be_flags and all(map(ZERO_OR_ONE.fullmatch, cells))
    if len(labels) > 1 and not is_one_hot and split_in(table.stem) != "test":
        choices = listed(names[i] for i in labels)
        raise UserError(f"In {table}, the labels could be any of {choices}. Head them 'label'.")
    if len(labels) != 1 and not is_one_hot:
        return None
    first_line = line + 1 if header else next(n for n, cells in rows if sum(map(bool, cells)) > 1)
    return Columns(delimiter, header, headings, first_line, naming[0], labels, split)


Matches = list[tuple[str, ...]]  # The images that each row of one column could name.


def _first_rows(
    table: Path, delimiter: str, index: ImageIndex
) -> tuple[str, list[text.Row], list[Matches]]:
    rows = list(itertools.islice(text.read_rows(table, delimiter), _ROWS_TO_JUDGE))
    columns = list(itertools.zip_longest(*(cells for _, cells in rows), fillvalue=""))
    found = [[tuple(index.matches(cell)[:9]) for cell in column] for column in columns]
    return delimiter, rows, found if len(columns) > 1 else []


def _variety(matches: Matches) -> int:
    """How many different images a column names."""
    return len(set(filter(None, matches)))


def _header(above: list[text.Row]) -> text.Row | None:
    """The header among the rows above the first image, which may also be titles."""
    full = [(line, cells) for line, cells in above if sum(map(bool, cells)) > 1]
    words = [row for row in full if not any(c.isdecimal() or folders.is_image(c) for c in row[1])]
    known = [row for row in words if set(map(_simplified, row[1])) & set(LABEL_HEADINGS)]
    return next(iter(known[-1:] + words), None)


def _simplified(heading: str) -> str:
    return re.sub(r"[\s_]", "", heading.lower())
