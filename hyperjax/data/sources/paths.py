"""Which reader a path needs, and what that reader leaves unread."""

from pathlib import Path

from hyperjax.data.sources import folders, npz
from hyperjax.data.sources.splits import ReadOptions, StoredSplits, report_left_out, split_in
from hyperjax.data.sources.tables import labels, taxonomies
from hyperjax.data.sources.tables.published import read_published
from hyperjax.errors import UserError


def data_root(path: Path) -> Path:
    """The folder that holds the data, below any that unpacking an archive has added."""
    while path.is_dir() and len(inner := folders.subfolders(path)) == 1:
        has_data = any(
            e.name.lower().endswith((".csv", ".tsv", ".npz")) for e in folders.entries(path)
        )
        is_own = split_in(inner[0].name) or (path / "images.txt").exists()
        if has_data or is_own or not folders.is_wrapper(path, inner[0]):
            break
        _report_unread(path, [])
        path = inner[0]
    return path


def read_path(path: Path, options: ReadOptions) -> StoredSplits:
    """The labelled splits in an `.npz` file or a folder."""
    if files := npz.npz_files(path):
        if path.is_dir():
            _report_unread(path, [*files, path / "classes.txt"])
            images = [
                e.name for e in folders.entries(path) if e.is_dir() or folders.is_image(e.name)
            ]
            report_left_out(path, images, "folders and images beside the arrays")
        return npz.read_npz(files, options)
    if not path.is_dir():
        raise UserError(f"The data must be a folder or an .npz file, and {path} is neither.")
    splits, used = _read_folder(path, options)
    _report_unread(path, used)
    return splits


def _read_folder(root: Path, options: ReadOptions) -> tuple[StoredSplits, list[Path]]:
    if published := read_published(root, options):
        return published
    if labelled := labels.read_tables(root, options):
        return labelled[0], [*labelled[1], root / "classes.txt"]
    if (inner := folders.unwrapped(root)) != root:
        return read_path(inner, options), []
    return folders.read_folders(root), []


def _report_unread(root: Path, used: list[Path]) -> None:
    known = {*taxonomies.FILES, "readme.txt", "license.txt", *(file.name.lower() for file in used)}
    names = [entry.name for entry in folders.entries(root) if entry.name.lower() not in known]
    folders.report_data_files(root, names)
