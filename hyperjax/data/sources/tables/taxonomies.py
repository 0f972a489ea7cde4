"""`taxonomy.csv`, and `superclasses.csv` as its case with two levels."""

import graphlib
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from hyperjax.data.sources.folders import existing
from hyperjax.data.sources.splits import listed, report_left_out
from hyperjax.data.sources.tables.text import (
    DELIMITERS,
    MISSING,
    Row,
    check_spellings,
    header_and_rows,
    read_rows,
    spaced,
)
from hyperjax.data.taxonomy import Taxonomy
from hyperjax.errors import UserError

FILES = ("taxonomy.csv", "superclasses.csv")
_NO_NODE = (*MISSING, "none", "unknown", "unranked", "unassigned", "incertae sedis")
_NO_LEVEL = re.compile(
    r"(?<![a-z])(note|comment|remark|description|source|author|url|status)s?(?![a-z])"
)

Lineage = tuple[str, ...]


def of_data(file: str | None, root: Path | None, names: Sequence[str]) -> Taxonomy | None:
    """The tree in `file`, or else in a file beside the data at `root`, if there is one."""
    if file or root is None:
        return read_taxonomy(existing(file), names) if file else None
    folder = root if root.is_dir() else root.parent
    found = [name for name in FILES if (folder / name).exists()]
    report_left_out(folder, found[1:], f"in favour of {FILES[0]}")
    return read_taxonomy(folder / found[0], names) if found else None


def read_taxonomy(file: Path, names: Sequence[str]) -> Taxonomy:
    """The tree over those of `names` that are classes. The others must be its inner nodes."""
    levels, rows = _read(file, set(map(spaced, names)))
    for level in range(1, len(levels)):
        check_spellings({lineage[level] for _, lineage in rows}, file)
    _check_tree(file, levels, rows)
    lineage_of = {lineage[0]: lineage for _, lineage in rows}
    lineages = [
        (name, *lineage_of[spaced(name)][1:]) for name in names if spaced(name) in lineage_of
    ]
    inner = {node for lineage in lineages for node in lineage[1:]}
    coarse = [name for name in names if spaced(name) not in lineage_of]
    unused = sorted(lineage_of.keys() - set(map(spaced, names)))
    if unknown := [name for name in coarse if spaced(name) not in inner or name.isdecimal()]:
        # A number is never taken for an inner node, since each level may be numbered by itself.
        hint = f" It has rows for {listed(unused)}, which have no images." if unused else ""
        raise UserError(f"{file} gives no {levels[1]} for the classes {listed(unknown)}.{hint}")
    if chained := [name for name in unused if name in inner and not name.isdecimal()]:
        raise UserError(
            f"{file} has {listed(chained)} both as a class and above one. Give each class one row "
            f"in {FILES[0]}, with a column for each level."
        )
    for name in map(spaced, coarse):
        below = {k: [each[0] for each in lineages if each[k] == name] for k in range(len(levels))}
        if len({tuple(classes) for classes in below.values() if classes}) > 1:
            found = listed(levels[k] for k in below if below[k])
            raise UserError(
                f"Images are labelled {name!r}, which in {file} names different groups on the "
                f"levels {found}. Rename one of them, in the table and in the labels."
            )
    report_left_out(file, unused, "classes with no training images")
    return Taxonomy(levels, tuple(lineages), tuple(map(spaced, coarse)))


def _read(file: Path, names: set[str]) -> tuple[Lineage, list[tuple[int, Lineage]]]:
    """The names of the levels, finest first, and each row's line and lineage."""
    headings, rows = _header_and_rows(file, names)
    lower = [heading.lower() for heading in headings]
    cells_in = {
        column: {spaced(cells[column]) for _, cells in rows if column < len(cells)} - {""}
        for column, heading in enumerate(headings)
        if heading
    }
    cells_in = {column: cells for column, cells in cells_in.items() if cells}
    if file.name.lower() == FILES[1]:
        columns = [lower.index("class"), lower.index("superclass")]
    else:
        columns = _levels(file, lower, cells_in, names)
    if notes := [headings[k] for k in columns[1:] if _NO_LEVEL.search(lower[k])]:
        raise UserError(f"In {file}, {listed(notes)} would be a level. Remove it, or rename it.")
    others = [name for column, name in enumerate(headings) if name and column not in columns]
    report_left_out(file, others, "columns that are not levels")
    levels, lineages = tuple(spaced(headings[column]) for column in columns), []
    for line, cells in rows:
        lineage = tuple(spaced(cells[column]) for column in columns if column < len(cells))
        if (
            any(cells[len(headings) :])
            or len(lineage) < len(levels)
            or not lineage[0]
            or _has_gap(lineage)
        ):
            raise UserError(
                f"{file}, line {line}: expected a name for each of {listed(levels)}, found "
                f"{listed(cells)}. Where a class has no node on a level, repeat the name below."
            )
        lineages.append((line, lineage))
    return levels, lineages


def _has_gap(lineage: Lineage) -> bool:
    pairs = itertools.pairwise(lineage)
    return any(node.lower() in _NO_NODE and node != below for below, node in pairs)


def _header_and_rows(file: Path, names: set[str]) -> tuple[list[str], list[Row]]:
    """The header is the first row with a "class", or else the first row of full width."""
    if file.name.lower() == FILES[1]:
        headings, rest = header_and_rows(file, "class", "superclass")
    else:
        tables = (list(read_rows(file, delimiter)) for delimiter in DELIMITERS)
        table = max(tables, key=lambda rows: sum(spaced(c) in names for _, r in rows for c in r))
        first = next((k for k, (_, r) in enumerate(table) if names & set(map(spaced, r))), 0)
        width = sum(map(bool, table[first][1])) if first else 0
        above = [k for k in range(first) if "class" in map(str.lower, table[k][1])]
        # The column of row numbers that pandas adds has an empty heading.
        above += [k for k in range(first) if 1 + sum(map(bool, table[k][1][1:])) >= width > 1]
        if not above:
            raise UserError(
                f"{file} needs a header row that names the levels, and below it a column with the "
                f"data's classes: {listed(sorted(names))}."
            )
        headings, rest = table[above[0]][1], iter(table[above[0] + 1 :])
    if not (rows := [(line, cells) for line, cells in rest if cells != headings]):
        raise UserError(f"{file} has no rows below its header.")
    return headings, rows


def _levels(
    file: Path, headings: list[str], cells_in: dict[int, set[str]], names: set[str]
) -> list[int]:
    """The columns from fine to coarse. The data's classes say which is the finest."""
    matches = {k: (len(cells & names), headings[k] == "class") for k, cells in cells_in.items()}
    is_numbered = all(map(str.isdecimal, names))  # Then row numbers and nodes match them too.
    if is_numbered and "class" in headings and matches.get(headings.index("class"), (0,))[0]:
        finest = headings.index("class")
    else:
        finest = max(matches, key=lambda k: (*matches[k], len(cells_in[k])))
        rivals = [headings[k] for k in matches if matches[k] == matches[finest]]
        if is_numbered and len(rivals) > 1:
            raise UserError(f"In {file}, the classes could be {listed(rivals)}. Head them 'class'.")
    left, right = [k for k in cells_in if k < finest][::-1], [k for k in cells_in if k > finest]
    coarser = [s for s in (right, left) if any(len(cells_in[k]) < len(cells_in[finest]) for k in s)]
    if len(coarser) > 1 and headings[finest] != "class":
        raise UserError(
            f"In {file}, the levels above {headings[finest]!r} could be the columns to its left or "
            "to its right. Remove the columns that are not levels."
        )
    if not (above := next(iter(coarser), right or left)):
        raise UserError(f"{file} needs a column for each level above {headings[finest]!r}.")
    return [finest, *above]


def _check_tree(file: Path, levels: Lineage, rows: Iterable[tuple[int, Lineage]]) -> None:
    parent_of: dict[tuple[int, str], str] = {}
    order: graphlib.TopologicalSorter = graphlib.TopologicalSorter()
    for line, lineage in rows:
        for level, (node, parent) in enumerate(itertools.pairwise(lineage)):
            if (earlier := parent_of.setdefault((level, node), parent)) != parent:
                raise UserError(
                    f"{file}, line {line}: {node!r} has two parents, the {levels[level + 1]} "
                    f"{parent!r} here and {earlier!r} above. Give each node a name of its own, "
                    "and remove any column that is not a level."
                )
            if node != parent and not node.isdecimal():  # each level may be numbered by itself
                order.add(parent, node)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        raise UserError(
            f"{file} has a cycle: {' is in '.join(map(repr, error.args[1]))}."
        ) from None
