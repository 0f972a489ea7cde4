"""Which reader a path needs, and what that reader leaves unread."""

from pathlib import Path

from hyperjax.data.sources import folders, labels, npz
from hyperjax.data.sources.examples import Parts, Reading, part_in, report_left_out
from hyperjax.data.sources.published import read_published
from hyperjax.errors import UserError

_DATA_FILES = (
    *(".npz", ".npy", ".mat", ".h5", ".hdf5", ".pkl", ".pt", ".parquet", ".bin"),
    *(".csv", ".tsv", ".txt", ".json", ".jsonl", ".xml", ".xls", ".xlsx"),
    *(".zip", ".tar", ".gz", ".tgz"),
)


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
    tables = labels.candidate_tables(root)
    chosen = [table for table in tables if table.name.lower() == "labels.csv"]
    # Beside class folders, a table of another name is more likely to hold notes than labels.
    if chosen or (tables and not folders.has_class_folders(root)):
        parts, used = labels.read_tables(root, chosen or tables, reading)
        if parts:
            return parts, [*used, root / "classes.txt"]
        if chosen and not folders.has_class_folders(root):
            raise UserError(
                f"{chosen[0]} labels no image in {root}. It needs the columns filename and label."
            )
    # An archive often unpacks into a folder of its own.
    inner = folders.subfolders(root)
    if len(inner) == 1 and not part_in(inner[0].name) and folders.is_wrapper(root, inner[0]):
        return read_path(inner[0], reading), []
    return folders.read_folders(root, reading), []


def _report_unread(root: Path, used: list[Path]) -> None:
    known = {"superclasses.csv", "readme.txt", "license.txt", *(file.name.lower() for file in used)}
    names = [entry.name for entry in folders.entries(root) if entry.name.lower() not in known]
    unread = [name for name in names if name.lower().endswith(_DATA_FILES)]
    report_left_out(root, unread, "other files that may hold data or labels")
