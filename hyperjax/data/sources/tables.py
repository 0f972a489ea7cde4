"""The text files that come with data: lists of class names, and tables of two columns."""

import csv
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
from jaxtyping import Int

from hyperjax.data.sources.examples import listed
from hyperjax.errors import UserError


def composed(name: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    return unicodedata.normalize("NFC", name)


def _lines(file: Path) -> list[str]:
    try:
        return composed(file.read_text(encoding="utf-8-sig")).split("\n")
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from None


def read_class_names(file: Path) -> tuple[str, ...]:
    """One name a line."""
    names = tuple(name for line in _lines(file) if (name := line.strip()))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{file} names a class more than once: {listed(repeated)}.")
    return names


def read_mapping(file: Path, key: str, value: str) -> dict[str, str]:
    """Two columns of a CSV file, found by their headings, as a dictionary in the file's order."""
    rows = _rows_from_header(file, key, value)
    header = [cell.lower() for cell in rows[0][1]]
    mapping: dict[str, str] = {}
    for line, cells in rows[1:]:
        if not any(cells) or cells == rows[0][1]:
            continue
        row = dict(zip(header, cells, strict=False))
        if any(cells[len(header) :]) or not (row.get(key) and row.get(value)):
            raise UserError(
                f"{file}, line {line}: expected one {key} and one {value}, found {listed(cells)}."
            )
        if mapping.setdefault(row[key], row[value]) != row[value]:
            raise UserError(
                f"{file}, line {line}: {row[key]!r} has the {value} {row[value]!r} here and "
                f"{mapping[row[key]]!r} above."
            )
    if not mapping:
        raise UserError(f"{file} has no rows below its header.")
    return mapping


def _rows_from_header(file: Path, *headings: str) -> list[tuple[int, list[str]]]:
    """Numbered rows from the header on, split at the delimiter that reveals the header."""
    lines = _lines(file)
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise UserError(f"{file}, line {reader.line_num}: {error}.") from None
        for start, (_, cells) in enumerate(rows):
            if set(headings) <= {cell.lower() for cell in cells}:
                return rows[start:]
    raise UserError(f"{file} needs a header row with the columns {listed(headings)}.")


def _spaced(name: str) -> str:
    """A doubled or non-breaking space does not make another name."""
    return " ".join(name.split())


def read_superclasses(file: Path, class_names: tuple[str, ...]) -> Int[np.ndarray, " classes"]:
    """The superclass of each class, numbered in the order of the superclasses' names."""
    table = read_mapping(file, "class", "superclass")
    superclass_of = {_spaced(name): _spaced(superclass) for name, superclass in table.items()}
    if missing := [name for name in class_names if _spaced(name) not in superclass_of]:
        raise UserError(f"{file} gives no superclass for the classes {listed(missing)}.")
    names = [superclass_of[_spaced(name)] for name in class_names]
    return np.unique(names, return_inverse=True)[1].astype(np.int32)
