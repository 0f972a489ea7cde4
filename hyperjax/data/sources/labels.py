"""Labels in a table beside the images, as competitions and many laboratories ship them."""

import contextlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hyperjax.data.images.pictures import FilePictures
from hyperjax.data.sources import folders, tables
from hyperjax.data.sources.examples import (
    Examples,
    Parts,
    Reading,
    listed,
    part_in,
    report_left_out,
)
from hyperjax.errors import UserError

LABEL_HEADINGS = (
    *("label", "labels", "class", "class name", "class id", "category", "category id", "target"),
    *("level", "species", "breed", "diagnosis", "dx"),
)
SPLIT_HEADINGS = ("split", "set", "subset", "partition", "usage", "data set", "dataset", "phase")
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "\\n", "-", "?")
_ROWS_TO_JUDGE = 200


class Entry(NamedTuple):
    """An image by its path from the root, its class, and the part that it belongs to."""

    file: str
    label: str
    part: str


class ImageIndex:
    """Finds the image that a cell names, with or without its folders and its extension."""

    def __init__(self, root: Path) -> None:
        self.files = list(filter(folders.is_image, folders.walk(root)))
        self._by_stem = defaultdict(list)
        for file in self.files:
            self._by_stem[_stem(tables.readable(file))].append(file)

    def matches(self, cell: str) -> list[str]:
        wanted = re.sub(r"^(\./)+", "", cell.replace("\\", "/"))
        if not folders.is_image(wanted):
            wanted = re.sub(r"^(\d+)\.0+$", r"\1", wanted)  # as a spreadsheet formats a number

        def agrees(file: str) -> bool:
            name = tables.readable(file)
            name = name if folders.is_image(wanted) else name.rpartition(".")[0]
            ends = zip(name.lower().split("/")[::-1], wanted.lower().split("/")[::-1], strict=False)
            return all(ours == theirs for ours, theirs in ends)

        return list(filter(agrees, self._by_stem.get(_stem(wanted), ())))

    def find(self, cell: str, part: str | None, where: str) -> str:
        """Of several images with one name, it is the one in the folder of `part`."""
        found = self.matches(cell)
        if len(found) > 1:
            found = [file for file in found if _folder_part(file) == (part or "train")] or found
        if not found:
            raise UserError(f"{where}: there is no image {cell!r}.")
        if len(found) > 1:
            raise UserError(f"{where}: {cell!r} could be {listed(found)}. Give its folder too.")
        return found[0]


def _stem(path: str) -> str:
    name = path.rpartition("/")[2].lower()
    return name.rpartition(".")[0] if folders.is_image(name) else name


def _folder_part(file: str) -> str | None:
    return part_in(file.partition("/")[0]) if "/" in file else None


def candidate_tables(root: Path) -> list[Path]:
    """A competition's sample submission lists the test images, with labels that mean nothing."""
    others = re.compile("submission|superclass|taxonomy|predictions")
    files = (root / entry.name for entry in folders.entries(root) if entry.is_file())
    return [
        file
        for file in files
        if file.suffix.lower() in (".csv", ".tsv") and not others.search(file.name.lower())
    ]


def read_tables(root: Path, files: list[Path], reading: Reading) -> tuple[Parts, list[Path]]:
    """The parts that the tables among `files` label, and which of the files those are."""
    index = ImageIndex(root)
    layouts = {file: layout for file in files if (layout := _layout(file, index))}
    parts = [part_in(file.stem) for file in layouts]
    if len(layouts) > 1 and (None in parts or len(set(parts)) < len(parts)):
        raise UserError(
            f"In {root}, {listed(file.name for file in layouts)} all label the images. Name the "
            "one to use labels.csv."
        )
    if not layouts:
        return {}, []
    entries = [entry for file in layouts for entry in _entries(file, layouts[file], index)]
    origin = " and ".join(map(str, layouts))
    return from_entries(root, entries, index.files, origin, reading), list(layouts)


class _Layout(NamedTuple):
    delimiter: str
    header: list[str]  # empty if the table has none
    first_line: int  # of the data
    width: int
    file: int
    label: int
    split: int | None


def _layout(table: Path, index: ImageIndex) -> _Layout | None:
    """Which columns hold what. None if the table lists no images, or gives them no labels."""
    best, most = None, 0
    for delimiter in tables.DELIMITERS:
        rows = list(itertools.islice(tables.read_rows(table, delimiter), _ROWS_TO_JUDGE))
        columns = itertools.zip_longest(*(cells for _, cells in rows), fillvalue="")
        counts = [sum(bool(index.matches(cell)) for cell in set(column)) for column in columns]
        if len(counts) > 1 and max(counts) > most:
            best, most = (delimiter, rows, counts), max(counts)
    if best is None:
        return None
    delimiter, rows, counts = best

    def naming_an_image(column: int) -> list[bool]:
        return [column < len(cells) and bool(index.matches(cells[column])) for _, cells in rows]

    # A column of row numbers names images too, if those are numbered. It has no heading.
    tied = [column for column, count in enumerate(counts) if count >= most - 1 and count]
    start = min(naming_an_image(column).index(True) for column in tied)
    width = len(rows[start][1])
    above = [(line, cells) for line, cells in rows[:start] if sum(map(bool, cells)) > 1]
    known = [row for row in above if set(map(_heading, row[1])) & set(LABEL_HEADINGS)]
    line, header = (known or above or [(rows[start][0] - 1, [])])[-1 if known else 0]
    width = len(header) or width
    headings = [_heading(cell) for cell in header] or [""] * width
    tied = [column for column in tied if column < width and headings[column] not in LABEL_HEADINGS]
    if not tied:
        return None
    file = max(
        tied, key=lambda i: (bool(re.search("file|im|path", headings[i])), bool(headings[i]))
    )
    split = next((headings.index(name) for name in SPLIT_HEADINGS if name in headings), None)
    others = [i for i in range(width) if i not in (file, split) and (headings[i] or not header)]
    named = [i for i in others if headings[i] == "label"]
    labels = named or [i for i in others if headings[i] in LABEL_HEADINGS] or others
    if len(labels) > 1 and part_in(table.stem) != "test":
        choices = listed(header[i] if header else i + 1 for i in labels)
        raise UserError(f"In {table}, the labels could be any of {choices}. Head them 'label'.")
    if len(labels) != 1:
        return None
    return _Layout(delimiter, header, line + 1, width, file, labels[0], split)


def _heading(cell: str) -> str:
    return tables.spaced(cell.lower().replace("_", " "))


def _entries(table: Path, layout: _Layout, index: ImageIndex) -> Iterator[Entry]:
    for line, cells in tables.read_rows(table, layout.delimiter):
        if line < layout.first_line or cells == layout.header:
            continue
        where = f"{table}, line {line}"
        if any(cells[layout.width :]):
            raise UserError(f"{where} has more cells than the others: {listed(cells)}.")
        cells += [""] * layout.width
        part = part_in(table.stem)
        if layout.split is not None and not (part := part_in(cells[layout.split])):
            raise UserError(f"{where}: {cells[layout.split]!r} is not train, val or test.")
        file = index.find(cells[layout.file], part, where)
        part, label = part or _folder_part(file) or "train", tables.spaced(cells[layout.label])
        if label.lower() not in (*MISSING, "-1") or (label == "-1" and part != "test"):
            yield Entry(file, re.sub(r"^(-?\d+)[.,]0+$", r"\1", label), part)
        elif part != "test":
            raise UserError(f"{where}: {cells[layout.file]!r} has no label. Give one, or no row.")


def from_entries(
    root: Path, entries: Iterable[Entry], images: Iterable[str], origin: str, reading: Reading
) -> Parts:
    """The parts that `entries` make, whatever their order. `images` are all those in `root`."""
    by_file: dict[str, Entry] = {}
    for entry in entries:
        if (first := by_file.setdefault(entry.file, entry)) != entry:
            raise UserError(
                f"In {origin}, {entry.file!r} is both {first.label!r} ({first.part}) and "
                f"{entry.label!r} ({entry.part}). An image has one class and one part."
            )
    unlabelled = [image for image in images if image not in by_file]
    report_left_out(root, unlabelled, "images with no label, which --predict can classify")
    names = _class_names(root, {entry.label for entry in by_file.values()}, origin, reading)
    label_of = {label: number for number, label in enumerate(names)}
    parts = {}
    in_order = sorted(by_file.values(), key=lambda e: (e.part, tables.composed(e.file).split("/")))
    for part, group in itertools.groupby(in_order, lambda entry: entry.part):
        files, labels, _ = zip(*group, strict=True)
        present, numbers = np.unique([label_of[label] for label in labels], return_inverse=True)
        class_names = tuple(np.array(list(names.values()), object)[present])
        pictures = FilePictures(root, files)
        parts[part] = Examples(pictures, numbers.astype(np.int32), class_names, origin)
    return parts


def _class_names(root: Path, labels: set[str], origin: str, reading: Reading) -> dict[str, str]:
    """The name of each label, in the order of the classes."""
    spellings: dict[str | float, str] = {}
    for label in sorted(labels):
        if (other := spellings.setdefault(_meaning(label), label)) != label:
            raise UserError(f"{origin} has both {other!r} and {label!r}. Spell a class one way.")
    if not labels or not all(label.isdecimal() for label in labels):
        return {label: label for label in sorted(labels)}
    numbers, names = sorted(labels, key=lambda label: (int(label), label)), {}
    if (file := root / "classes.txt").exists():
        names = tables.read_class_names(file, int(numbers[0]), int(numbers[-1]), reading)
    return {label: names.get(int(label), label) for label in numbers}


def _meaning(label: str) -> str | float:
    """The same for Oak and oak, and for 1, 01 and 1E+00."""
    with contextlib.suppress(ValueError):
        if float(label).is_integer():
            return float(label)
    return label.lower()
