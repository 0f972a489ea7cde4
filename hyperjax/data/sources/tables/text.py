"""The text files that come with data: lists of class names, and tables."""

import contextlib
import csv
import io
import json
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from hyperjax.data.sources.splits import ReadOptions, listed
from hyperjax.errors import UserError

LARGEST_FILE = 2**30
DELIMITERS = ",;\t|"
#: What programs write for a value that is missing, in lower case.
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "\\n", "-", "?")

Row = tuple[int, list[str]]  # The number of a line, and its cells.


def composed(name: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    return unicodedata.normalize("NFC", name)


def spaced(name: str) -> str:
    """The name with single spaces, so that a doubled or non-breaking one makes no difference."""
    return " ".join(name.split())


def _as_text(content: bytes) -> str:
    """Decode by the byte order mark, or else as UTF-8, or else as Excel saves on Windows."""
    from bs4.dammit import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252", "latin-1"])
    return composed(decoded.unicode_markup or "")


def readable(file_name: str) -> str:
    """A file's name as a file manager shows it, even if it is not UTF-8."""
    return file_name if file_name.isascii() else _as_text(os.fsencode(file_name))


def _read_text(file: Path) -> io.StringIO:
    try:
        if file.stat().st_size > LARGEST_FILE:
            raise UserError(f"{file} is over the limit of 1 GiB for a table.")
        return io.StringIO(_as_text(file.read_bytes()), newline=None)
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from None


def read_rows(file: Path, delimiter: str) -> Iterator[Row]:
    """The rows that are not empty."""
    if file.suffix.lower() == ".jsonl":
        yield from _json_rows(file)
        return
    reader = csv.reader(_read_text(file), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{file}, line {reader.line_num}: {error}.") from None


def _json_rows(file: Path) -> Iterator[Row]:
    """JSON lines as a table, whose header is the keys of the first line."""
    keys: list[str] = []
    for line, content in enumerate(_read_text(file), 1):
        if content.strip():
            try:
                row = {key: "" if x is None else str(x) for key, x in json.loads(content).items()}
            except (ValueError, AttributeError) as error:
                raise UserError(f"{file}, line {line} is not a JSON object: {error}.") from None
            if not keys:
                yield 0, (keys := list(row))
            yield line, [composed(row.get(key, "")).strip() for key in keys]


def read_mapping(file: Path, key: str, value: str) -> dict[str, str]:
    """Two columns of a CSV file, found by their headings, as a dictionary in the file's order."""
    headings, rows = header_and_rows(file, key, value)
    header = [cell.lower() for cell in headings]
    mapping: dict[str, str] = {}
    for line, cells in rows:
        if cells == headings:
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


def header_and_rows(file: Path, *headings: str) -> tuple[list[str], Iterator[Row]]:
    """The row with these headings and the rows below it, by whichever delimiter finds it."""
    for delimiter in DELIMITERS:
        for _, cells in (rows := read_rows(file, delimiter)):
            if set(headings) <= {cell.lower() for cell in cells}:
                return cells, rows
    raise UserError(f"{file} needs a header row with the columns {listed(headings)}.")


def read_class_names(file: Path, low: int, high: int, options: ReadOptions) -> dict[int, str]:
    """The names of the labels from `low` to `high`, one a line, refused if they may be off by 1."""
    names = [name for line in _read_text(file) if (name := line.strip())]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{file} names a class more than once: {listed(repeated)}.")
    fits = high + 1 <= len(names) if options.some_classes else high + 1 == len(names)
    if fits and low == 0:
        return dict(enumerate(names))
    if high == len(names) and (low == 1 or (low > 0 and options.some_classes)):
        return dict(enumerate(names, start=1))
    if options.some_classes and options.first_label is not None and high < len(names):
        return dict(enumerate(names, start=options.first_label))
    raise UserError(
        f"{file} has {len(names)} names, but the labels run from {low} to {high}. It needs one "
        "line for each label, from 0 or from 1 up to the highest, and no header."
    )


def check_spellings(names: Iterable[str], origin: object) -> None:
    """Refuse two names that differ only in case, width or a full stop, or that are one number."""
    spellings: dict[str | float, str] = {}
    for name in sorted(names):
        if (other := spellings.setdefault(_meaning(name), name)) != name:
            raise UserError(f"{origin} has both {other!r} and {name!r}. Spell a class one way.")


def _meaning(label: str) -> str | float:
    """A value that is the same for Oak and oak, and for 1, 01 and 1E+00."""
    with contextlib.suppress(ValueError):
        if float(label).is_integer():
            return float(label)
    return unicodedata.normalize("NFKC", label).lower().removesuffix(".")
