"""Which reader a path needs, and what that reader leaves unread."""

from pathlib import Path

from hyperjax.data.sources import folders, labels, npz, taxonomies
from hyperjax.data.sources.examples import Parts, Reading, part_in, report_left_out
from hyperjax.data.sources.published import read_published
from hyperjax.errors import UserError


def data_root(path: Path) -> Path:
    """An archive often unpacks into a folder of its own, which is then the data."""
    while path.is_dir() and len(inner := folders.subfolders(path)) == 1:
        has_data = any(
            e.name.lower().endswith((".csv", ".tsv", ".npz")) for e in folders.entries(path)
        )
        is_own = part_in(inner[0].name) or (path / "images.txt").exists()
        if has_data or is_own or not folders.is_wrapper(path, inner[0]):
            break
        _report_unread(path, [])
        path = inner[0]
    return path


def read_path(path: Path, reading: Reading) -> Parts:
    """The labelled parts in an `.npz` file or a folder."""
    if files := npz.npz_files(path, reading.format_1):
        if path.is_dir():
            _report_unread(path, [*files, path / "classes.txt"])
            images = [
                e.name for e in folders.entries(path) if e.is_dir() or folders.is_image(e.name)
            ]
            report_left_out(path, images, "folders and images beside the arrays")
        return npz.read_npz(files, reading)
    if not path.is_dir():
        raise UserError(f"The data must be a folder or an .npz file, and {path} is neither.")
    parts, used = _read_folder(path, reading)
    _report_unread(path, used)
    return parts


def _read_folder(root: Path, reading: Reading) -> tuple[Parts, list[Path]]:
    if reading.format_1:
        return folders.read_folders(root, reading), []
    if published := read_published(root, reading):
        return published
    if labelled := labels.read_tables(root, reading):
        return labelled[0], [*labelled[1], root / "classes.txt"]
    if (inner := folders.unwrapped(root)) != root:
        return read_path(inner, reading), []
    return folders.read_folders(root, reading), []


def _report_unread(root: Path, used: list[Path]) -> None:
    known = {*taxonomies.FILES, "readme.txt", "license.txt", *(file.name.lower() for file in used)}
    names = [entry.name for entry in folders.entries(root) if entry.name.lower() not in known]
    folders.report_data_files(root, names)
