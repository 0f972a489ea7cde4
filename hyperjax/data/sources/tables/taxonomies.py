"""`taxonomy.csv`, and `superclasses.csv` as its case with two levels."""

import graphlib
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from hyperjax.data.sources.folders import existing
from hyperjax.data.sources.splits import listed, report_left_out
from hyperjax.data.sources.tables.text import check_spellings, header_and_rows, spaced
from hyperjax.data.taxonomy import Taxonomy
from hyperjax.errors import UserError

FILES = ("taxonomy.csv", "superclasses.csv")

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
    levels, rows = _read(file)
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
    if unknown := [name for name in coarse if spaced(name) not in inner]:
        hint = f" It has rows for {listed(unused)}, which have no images." if unused else ""
        raise UserError(f"{file} gives no {levels[1]} for the classes {listed(unknown)}.{hint}")
    if chained := [name for name in unused if name in inner and not name.isdecimal()]:
        raise UserError(
            f"{file} has {listed(chained)} both as a class and above one. Give each class one row "
            f"in {FILES[0]}, with a column for each level."
        )
    report_left_out(file, unused, "classes with no training images")
    return Taxonomy(levels, tuple(lineages), tuple(map(spaced, coarse)))


def _read(file: Path) -> tuple[Lineage, list[tuple[int, Lineage]]]:
    """The names of the levels, and each row's line and lineage."""
    has_two = file.name.lower() == FILES[1]
    headings, below = header_and_rows(file, *(["class", "superclass"] if has_two else ["class"]))
    rows = [(line, cells) for line, cells in below if cells != headings]
    if not rows:
        raise UserError(f"{file} has no rows below its header.")
    filled = {column for _, cells in rows for column, cell in enumerate(cells) if cell}
    lower = [heading.lower() for heading in headings]
    first = lower.index("class")
    columns = [first, lower.index("superclass")] if has_two else range(first, len(headings))
    columns = [column for column in columns if headings[column] and column in filled]
    others = [name for column, name in enumerate(headings) if name and column not in columns]
    if len(columns) < 2:
        raise UserError(f"{file} needs a column for each level after 'class', finest first.")
    report_left_out(file, others, f"columns; in {FILES[0]}, those after 'class' are the levels")
    levels, lineages = tuple(spaced(headings[column]) for column in columns), []
    for line, cells in rows:
        lineage = tuple(spaced(cells[column]) for column in columns if column < len(cells))
        if any(cells[len(headings) :]) or len(lineage) < len(levels) or not all(lineage):
            raise UserError(
                f"{file}, line {line}: expected a name for each of {listed(levels)}, found "
                f"{listed(cells)}. Where a class has no node on a level, repeat the name below."
            )
        lineages.append((line, lineage))
    return levels, lineages


def _check_tree(file: Path, levels: Lineage, rows: Iterable[tuple[int, Lineage]]) -> None:
    parent_of: dict[tuple[int, str], str] = {}
    order: graphlib.TopologicalSorter = graphlib.TopologicalSorter()
    for line, lineage in rows:
        for level, (node, parent) in enumerate(itertools.pairwise(lineage)):
            if (earlier := parent_of.setdefault((level, node), parent)) != parent:
                raise UserError(
                    f"{file}, line {line}: {node!r} has two parents, the {levels[level + 1]} "
                    f"{parent!r} here and {earlier!r} above. Levels go from fine to coarse."
                )
            if node != parent and not node.isdecimal():  # each level may be numbered by itself
                order.add(parent, node)
    try:
        order.prepare()
    except graphlib.CycleError as error:
        raise UserError(
            f"{file} has a cycle: {' is in '.join(map(repr, error.args[1]))}."
        ) from None
