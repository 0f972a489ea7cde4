"""Labels in a table beside the images, as competitions and many laboratories ship them."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hyperjax.data.images.pictures import FilePictures
from hyperjax.data.sources import folders, tables
from hyperjax.data.sources.columns import FLAG_HEADINGS, LABEL_HEADINGS, Columns, find_columns
from hyperjax.data.sources.examples import (
    Examples,
    Parts,
    Reading,
    listed,
    part_in,
    report_left_out,
)
from hyperjax.data.sources.image_index import ImageIndex, folder_part
from hyperjax.errors import UserError

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "\\n", "-", "?")


class Entry(NamedTuple):
    """An image by its path from the root, its class, and the part that it belongs to."""

    file: str
    label: str
    part: str


def read_tables(root: Path, reading: Reading) -> tuple[Parts, list[Path]] | None:
    """The parts, and the tables that gave them. None if no table says more than the folders do."""
    if not (candidates := _candidates(root)):
        return None
    index, has_classes = ImageIndex(root), folders.has_class_folders(root)
    chosen = _choose(candidates, index, has_classes)
    is_named = candidates[0].name.lower() == "labels.csv"
    if not chosen and is_named and not has_classes:
        raise UserError(
            f"{candidates[0]} labels no image in {root}. It needs the columns filename and label."
        )
    entries = [entry for table in chosen for entry in _entries(table, chosen[table], index)]
    if not any(entry.label == "-1" and entry.part == "train" for entry in entries):
        entries = [e for e in entries if e.label != "-1" or e.part != "test"]  # a secret label
    origin = " and ".join(map(str, chosen))
    if entries and has_classes:
        entries = _with_folders(entries, list(folder_entries(root)), origin, is_named)
    if not entries:
        return None
    for table, columns in chosen.items():
        used = columns.file, columns.label, columns.split
        unused = [cell for i, cell in enumerate(columns.header) if cell and i not in used]
        report_left_out(table, unused, "other columns")
    folders.report_data_files(root, [file for file in index.other_files if "/" in file])
    return from_entries(root, entries, index.files, origin, reading), list(chosen)


def _candidates(root: Path) -> list[Path]:
    """A competition's sample submission lists the test images, with labels that mean nothing."""
    names = [entry.name for entry in folders.entries(root) if entry.is_file()]
    names = [name for name in names if name.lower().endswith((".csv", ".tsv"))]
    names = [
        n for n in names if not re.search("submission|superclass|taxonomy|predictions", n, re.I)
    ]
    return [root / name for name in [n for n in names if n.lower() == "labels.csv"] or names]


def _choose(candidates: list[Path], index: ImageIndex, has_classes: bool) -> dict[Path, Columns]:
    """One table that labels the images, or one for each part."""
    found = {
        table: each for table in candidates if (each := find_columns(table, index, has_classes))
    }
    if has_classes:
        found = {table: each for table, each in found.items() if not _lists_classes(table, each)}
    if training := [each for table, each in found.items() if part_in(table.stem) == "train"]:
        headings = (training[0].label_heading, *LABEL_HEADINGS)
        found = {t: c for t, c in found.items() if part_in(t.stem) and c.label_heading in headings}
    parts = [part_in(table.stem) for table in found]
    if len(found) > 1 and (None in parts or len(set(parts)) < len(parts)):
        raise UserError(
            f"In {candidates[0].parent}, {listed(table.name for table in found)} all label the "
            "images. Name the one to use labels.csv."
        )
    return found


def _lists_classes(table: Path, columns: Columns) -> bool:
    """A table of class numbers and names has one row a class, and may seem to name images."""
    rows = (cells for line, cells in tables.read_rows(table, columns.delimiter))
    pairs = [
        (cells[columns.file], cells[columns.label])
        for cells in rows
        if len(cells) == len(columns.header)
    ]
    are_numbers = all(file.isdecimal() for file, _ in pairs[1:])
    return are_numbers and len({label for _, label in pairs}) == len(pairs)


def _entries(table: Path, columns: Columns, index: ImageIndex) -> Iterator[Entry]:
    width = len(columns.headings)
    for line, cells in tables.read_rows(table, columns.delimiter):
        if line < columns.first_line or cells == columns.header:
            continue
        where = f"{table}, line {line}"
        if any(cells[width:]):
            raise UserError(f"{where} has more cells than the others: {listed(cells)}.")
        cells += [""] * width
        part, label = part_in(table.stem), tables.spaced(cells[columns.label])
        if columns.split is not None:
            part = _part(columns.headings[columns.split], cells[columns.split], where)
        file = index.find(cells[columns.file], part, where)
        part = part or folder_part(file, label) or "train"
        if label.lower() not in MISSING:
            yield Entry(file, re.sub(r"^(-?\d+)[.,]0+$", r"\1", label), part)
        elif part != "test":
            raise UserError(f"{where}: {cells[columns.file]!r} has no label. Give one, or no row.")


def _part(heading: str, cell: str, where: str) -> str:
    if heading in FLAG_HEADINGS and cell.lower() in ("true", "1", "false", "0"):
        return FLAG_HEADINGS[heading] if cell.lower() in ("true", "1") else "train"
    if part := part_in(cell):
        return part
    raise UserError(f"{where}: {cell!r} is not train, val or test.")


def folder_entries(root: Path) -> Iterator[Entry]:
    """The images in class folders, labelled by those."""
    for part, folder in (folders.part_folders(root) or {"train": root}).items():
        for inner in folders.subfolders(folders.unwrapped(folder)):
            files = filter(folders.is_image, folders.walk(inner, f"{inner.relative_to(root)}/"))
            yield from (Entry(file, tables.readable(inner.name), part) for file in files)


def _with_folders(
    entries: list[Entry], sorted_images: list[Entry], origin: str, is_named: bool
) -> list[Entry]:
    """A table's entries, and the folders' for any part that it lacks. Empty if it adds nothing."""
    in_folder = {entry.file: entry for entry in sorted_images}
    pairs = {(in_folder[e.file].label, e.label) for e in entries if e.file in in_folder}
    agree = len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values()))
    if not agree and not is_named:
        raise UserError(
            f"{origin} and the folders give the images different classes. Name the table "
            "labels.csv to use it, or move it away to use the folders."
        )
    adds = any(e.file not in in_folder or e.part != in_folder[e.file].part for e in entries)
    if agree and not adds and not (is_named and any(ours != theirs for ours, theirs in pairs)):
        return []
    listed_files, parts = {e.file for e in entries}, {e.part for e in entries}
    others = (e for e in sorted_images if e.part not in parts and e.file not in listed_files)
    names = dict(pairs)
    return entries + [e._replace(label=names.get(e.label, e.label)) for e in others if agree]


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
    labels = {entry.label for entry in by_file.values()}
    names, first_label = _class_names(root, labels, origin, reading)
    label_of = {label: number for number, label in enumerate(names)}
    parts = {}
    in_order = sorted(by_file.values(), key=lambda e: (e.part, tables.composed(e.file).split("/")))
    for part, group in itertools.groupby(in_order, lambda entry: entry.part):
        files, given, _ = zip(*group, strict=True)
        present, numbers = np.unique([label_of[label] for label in given], return_inverse=True)
        class_names = tuple(np.array(list(names.values()), object)[present])
        pictures = FilePictures(root, files)
        parts[part] = Examples(pictures, numbers.astype(np.int32), class_names, origin, first_label)
    return parts


def _class_names(
    root: Path, labels: set[str], origin: str, reading: Reading
) -> tuple[dict[str, str], int | None]:
    """The name of each label, in the order of the classes; and where `classes.txt` starts."""
    tables.check_spellings(labels, origin)
    if not labels or not all(label.isdecimal() for label in labels):
        return {label: label for label in sorted(labels)}, None
    numbers, names = sorted(labels, key=lambda label: (int(label), label)), {}
    if (file := root / "classes.txt").exists():
        names = tables.read_class_names(file, int(numbers[0]), int(numbers[-1]), reading)
    return {label: names.get(int(label), label) for label in numbers}, min(names, default=None)
