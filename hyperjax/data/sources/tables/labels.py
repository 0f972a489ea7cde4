"""Labels in a table beside the images, as competitions and many laboratories ship them."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hyperjax.data.images.stored import FileImages
from hyperjax.data.sources import folders
from hyperjax.data.sources.splits import (
    ReadOptions,
    StoredSplit,
    StoredSplits,
    Subjects,
    listed,
    report_left_out,
    split_in,
)
from hyperjax.data.sources.tables import text
from hyperjax.data.sources.tables.columns import (
    FLAG_HEADINGS,
    LABEL_HEADINGS,
    ZERO_OR_ONE,
    Columns,
    find_columns,
)
from hyperjax.data.sources.tables.image_index import ImageIndex, folder_split
from hyperjax.data.sources.tables.subjects import find_subjects
from hyperjax.errors import UserError

# Hugging Face's and Roboflow's exports keep a table in the folder of each split.
_EXPORTED = ("metadata.csv", "metadata.jsonl", "_classes.csv")


class Entry(NamedTuple):
    """An image by its path from the root, its class, and the split that it belongs to."""

    file: str
    label: str
    split: str


def read_tables(root: Path, options: ReadOptions) -> tuple[StoredSplits, list[Path]] | None:
    """The splits, and the tables that gave them. None if no table says more than the folders do."""
    beside = _candidates(root)
    inside = [f / name for f in folders.split_folders(root).values() for name in _EXPORTED]
    if not (candidates := beside + (inside := list(filter(Path.exists, inside)))):
        return None
    index, has_classes = ImageIndex(root), folders.has_class_folders(root)
    chosen = _choose(root, beside, index, has_classes) or _choose(root, inside, index, has_classes)
    is_named = candidates[0].name.lower() == "labels.csv" or any(t in inside for t in chosen)
    if not chosen and not has_classes:
        _explain(candidates, index, is_named)
    further: dict[str, dict[str, str]] = defaultdict(dict)
    entries = [e for table in chosen for e in _entries(root, table, chosen[table], index, further)]
    if not any(entry.label == "-1" and entry.split == "train" for entry in entries):
        entries = [e for e in entries if e.label != "-1" or e.split != "test"]  # a secret label
    origin = " and ".join(map(str, chosen))
    if entries and has_classes:
        in_folders = list(folder_entries(root))
        entries = _with_folders(entries, in_folders, origin, is_named)
        if not entries and find_subjects(further, {e.file: e.label for e in in_folders})[0]:
            entries = in_folders  # The table adds only the subjects.
    if not entries:
        return None
    headings, subject_of = find_subjects(further, {entry.file: entry.label for entry in entries})
    report_left_out(origin, [name for name in further if name not in headings], "other columns")
    unread = [file for file in index.other_files if "/" in file and root / file not in chosen]
    folders.report_data_files(root, unread)
    splits = from_entries(root, entries, index.files, origin, options)
    for name, split in splits.items():
        numbers = [subject_of[os.fsdecode(file)] for file in split.stored.names] if headings else []
        subjects = Subjects(headings, np.array(numbers)) if headings else None
        splits[name] = split._replace(subjects=subjects, is_from_table=True)
    return splits, list(chosen)


def _explain(tables: list[Path], index: ImageIndex, is_named: bool) -> None:
    """Refuse a table that is clearly meant to label the images, but labels none."""
    for table in tables:
        rows = itertools.islice(text.read_rows(table, ","), 20)
        named = [cell for _, cells in rows for cell in cells if folders.is_image(cell)]
        if named and index.files and not any(map(index.matches, named)):
            raise UserError(
                f"{table} names images such as {named[0]!r}, but the files have names such as "
                f"{index.files[0]!r}. The table needs the files' own names, with their own "
                "folders or with none."
            )
    if is_named:
        raise UserError(f"{tables[0]} labels no image. It needs the columns filename and label.")


def check_labels(class_names: Sequence[str], origin: str) -> None:
    """Refuse a class that is spelled two ways, and a label that lists other labels."""
    text.check_spellings(class_names, origin)
    for name in class_names:
        words = re.findall(r"[^\s,;|\[\]'\"]+", name)
        listing = [cell.strip() for cell in re.split("[,;|]", name)]
        if any(len(each) > 1 and set(each) <= set(class_names) for each in (words, listing)):
            raise UserError(
                f"In {origin}, the label {name!r} lists several classes, and an image can have "
                "only one. Leave such rows out, or give that class a name of one word."
            )


def _candidates(root: Path) -> list[Path]:
    """The tables that may hold labels. Those of a sample submission mean nothing."""
    names = [entry.name for entry in folders.entries(root) if entry.is_file()]
    names = [name for name in names if name.lower().endswith((".csv", ".tsv", "metadata.jsonl"))]
    names = [
        n for n in names if not re.search("submission|superclass|taxonomy|predictions", n, re.I)
    ]
    return [root / name for name in [n for n in names if n.lower() == "labels.csv"] or names]


def _choose(
    root: Path, candidates: list[Path], index: ImageIndex, has_classes: bool
) -> dict[Path, Columns]:
    """One table that labels the images, or one for each split."""
    found = {
        table: each for table in candidates if (each := find_columns(table, index, has_classes))
    }
    if has_classes:
        found = {table: each for table, each in found.items() if not _lists_classes(table, each)}
    if training := [each for table, each in found.items() if _table_split(root, table) == "train"]:
        headings = (training[0].label_heading, *LABEL_HEADINGS)
        found = {
            t: c
            for t, c in found.items()
            if _table_split(root, t) and (c.label_heading in headings or len(c.labels) > 1)
        }
    splits = [_table_split(root, table) for table in found]
    if len(found) > 1 and (None in splits or len(set(splits)) < len(splits)):
        raise UserError(
            f"In {root}, {listed(table.name for table in found)} all label the "
            "images. Name the one to use labels.csv."
        )
    return found


def _table_split(root: Path, table: Path) -> str | None:
    return split_in(table.stem if table.parent == root else table.parent.name)


def _lists_classes(table: Path, columns: Columns) -> bool:
    """Whether a table lists class numbers and names, which may look like numbered images."""
    rows = (cells for line, cells in text.read_rows(table, columns.delimiter))
    pairs = [
        (cells[columns.file], cells[columns.labels[0]])
        for cells in rows
        if len(cells) == len(columns.header)
    ]
    are_numbers = all(file.isdecimal() for file, _ in pairs[1:])
    return are_numbers and len({label for _, label in pairs}) == len(pairs)


def _entries(
    root: Path, table: Path, columns: Columns, index: ImageIndex, further: dict[str, dict[str, str]]
) -> Iterator[Entry]:
    """It also adds to `further`, by heading and file, the cells of the table's other columns."""
    width, used = len(columns.headings), (columns.file, *columns.labels, columns.split)
    folder = "" if table.parent == root else f"{table.parent.name}/"
    others = {i: further[name] for i, name in enumerate(columns.header) if name and i not in used}
    for line, cells in text.read_rows(table, columns.delimiter):
        if line < columns.first_line or cells == columns.header:
            continue
        where = f"{table}, line {line}"
        if any(cells[width:]):
            raise UserError(f"{where} has more cells than the others: {listed(cells)}.")
        cells += [""] * width
        split, label = _table_split(root, table), text.spaced(_label(columns, cells, where))
        if columns.split is not None:
            split = _split_of(columns.headings[columns.split], cells[columns.split], where)
        file = index.find(folder + cells[columns.file].removeprefix(folder), split, where)
        for i, cells_by_file in others.items():
            if cells[i].lower() not in text.MISSING:
                cells_by_file[file] = text.spaced(cells[i]).lower()
        split = split or folder_split(file, label) or "train"
        if label.lower() not in text.MISSING:
            yield Entry(file, re.sub(r"^(-?\d+)[.,]0+$", r"\1", label), split)
        elif split != "test":
            raise UserError(f"{where}: {cells[columns.file]!r} has no label. Give one, or no row.")


def _label(columns: Columns, cells: list[str], where: str) -> str:
    if len(columns.labels) == 1:
        return cells[columns.labels[0]]
    if wrong := [cells[i] for i in columns.labels if not ZERO_OR_ONE.fullmatch(cells[i])]:
        raise UserError(f"{where}: each class's column needs a 0 or a 1, not {wrong[0]!r}.")
    if len(names := [columns.header[i] for i in columns.labels if cells[i][0] == "1"]) > 1:
        raise UserError(f"{where} has the labels {listed(names)}, and an image can have only one.")
    return names[0] if names and names != ["Unlabeled"] else ""


def _split_of(heading: str, cell: str, where: str) -> str:
    if heading in FLAG_HEADINGS and cell.lower() in ("true", "1", "false", "0"):
        return FLAG_HEADINGS[heading] if cell.lower() in ("true", "1") else "train"
    if split := split_in(cell):
        return split
    raise UserError(f"{where}: {cell!r} is not train, val or test.")


def folder_entries(root: Path) -> Iterator[Entry]:
    """The images in class folders, labelled by those."""
    for split, folder in (folders.split_folders(root) or {"train": root}).items():
        for inner in folders.subfolders(folders.unwrapped(folder)):
            files = filter(folders.is_image, folders.walk(inner, f"{inner.relative_to(root)}/"))
            yield from (Entry(file, text.readable(inner.name), split) for file in files)


def _with_folders(
    entries: list[Entry], sorted_images: list[Entry], origin: str, is_named: bool
) -> list[Entry]:
    """A table's entries, and the folders' for any split that it lacks. Empty if it adds nothing."""
    in_folder = {entry.file: entry for entry in sorted_images}
    pairs = {(in_folder[e.file].label, e.label) for e in entries if e.file in in_folder}
    agree = len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values()))
    if not agree and not is_named:
        raise UserError(
            f"{origin} and the folders give the images different classes. Name the table "
            "labels.csv to use it, or move it away to use the folders."
        )
    adds = any(e.file not in in_folder or e.split != in_folder[e.file].split for e in entries)
    if agree and not adds and not (is_named and any(ours != theirs for ours, theirs in pairs)):
        return []
    listed_files, splits = {e.file for e in entries}, {e.split for e in entries}
    others = (e for e in sorted_images if e.split not in splits and e.file not in listed_files)
    names = dict(pairs)
    return entries + [e._replace(label=names.get(e.label, e.label)) for e in others if agree]


def from_entries(
    root: Path, entries: Iterable[Entry], images: Iterable[str], origin: str, options: ReadOptions
) -> StoredSplits:
    """The splits that `entries` make, whatever their order. `images` are all those in `root`."""
    by_file: dict[str, Entry] = {}
    for entry in entries:
        if (first := by_file.setdefault(entry.file, entry)) != entry:
            raise UserError(
                f"In {origin}, {entry.file!r} is both {first.label!r} ({first.split}) and "
                f"{entry.label!r} ({entry.split}). An image has one class and one split."
            )
    unlabelled = [image for image in images if image not in by_file]
    report_left_out(root, unlabelled, "images with no label, which --predict can classify")
    labels = {entry.label for entry in by_file.values()}
    names, first_label = _class_names(root, labels, options)
    label_of = {label: number for number, label in enumerate(names)}
    splits = {}
    in_order = sorted(by_file.values(), key=lambda e: (e.split, text.composed(e.file).split("/")))
    for split, group in itertools.groupby(in_order, lambda entry: entry.split):
        files, given, _ = zip(*group, strict=True)
        present, numbers = np.unique([label_of[label] for label in given], return_inverse=True)
        class_names = tuple(np.array(list(names.values()), object)[present])
        stored = FileImages(root, files)
        splits[split] = StoredSplit(
            stored, numbers.astype(np.int32), class_names, origin, first_label
        )
    return splits


def _class_names(
    root: Path, labels: set[str], options: ReadOptions
) -> tuple[dict[str, str], int | None]:
    """Each label's name, in the order of the classes, and the first label of `classes.txt`."""
    if not labels or not all(label.isdecimal() for label in labels):
        return {label: label for label in sorted(labels)}, None
    numbers, names = sorted(labels, key=lambda label: (int(label), label)), {}
    if (file := root / "classes.txt").exists():
        names = text.read_class_names(file, int(numbers[0]), int(numbers[-1]), options)
    return {label: names.get(int(label), label) for label in numbers}, min(names, default=None)
