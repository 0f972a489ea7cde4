"""Finding the image that a table's cell names, with or without its folders and its extension."""

import re
from collections import defaultdict
from pathlib import Path

from hyperjax.data.sources import folders
from hyperjax.data.sources.splits import listed, split_in
from hyperjax.data.sources.tables import text
from hyperjax.errors import UserError


class ImageIndex:
    def __init__(self, root: Path) -> None:
        self.files: list[str] = []
        self.other_files: list[str] = []
        self._by_ending = defaultdict(list)
        for file in folders.walk(root):
            (self.files if folders.is_image(file) else self.other_files).append(file)
        for file in self.files:
            endings = _endings(text.readable(file))
            for ending in (f"/{endings[0]}", *endings):  # the slash marks a whole path
                self._by_ending[ending].append(file)

    def matches(self, cell: str) -> list[str]:
        """The images whose path ends with the cell, or with which the cell's path ends."""
        cell = re.sub(r"^(\d+)\.0+$", r"\1", cell)  # as a spreadsheet formats a number
        whole, *shorter = _endings(cell.replace("\\", "/"))
        lookups = (self._by_ending.get(key) for key in [whole, *(f"/{end}" for end in shorter)])
        found: list[str] = next(filter(None, lookups), [])
        suffix = cell.rpartition(".")[2].lower() if folders.is_image(cell) else ""
        return [file for file in found if file.lower().endswith(suffix)]

    def find(self, cell: str, split: str | None, where: str) -> str:
        """The image that a cell names. Of several, it is the one in the folder of `split`."""
        found = self.matches(cell)
        if len(found) > 1:
            found = [file for file in found if folder_split(file) == (split or "train")] or found
        if not found:
            raise UserError(f"{where}: there is no image {cell!r}.")
        if len(found) > 1:
            raise UserError(f"{where}: {cell!r} could be {listed(found)}. Give its folder too.")
        return found[0]


def folder_split(file: str, label: str = "") -> str | None:
    """The split that a folder above `file` is named for, unless it is named for its class."""
    splits = (split_in(folder) for folder in file.split("/")[:-1] if folder != label)
    return next(filter(None, splits), None)


def _endings(path: str) -> list[str]:
    """The endings of a path: those of a/b/c.png are a/b/c, b/c and c."""
    path = path.rpartition(".")[0] if folders.is_image(path) else path
    names = [name for name in path.lower().split("/") if name not in ("", ".")] or [""]
    return ["/".join(names[start:]) for start in range(len(names))]
