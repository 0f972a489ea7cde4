"""Data in folders of image files, as people keep them."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from hyperjax.data.images.pictures import FilePictures
from hyperjax.data.sources.examples import PART_NAMES, Examples, Parts, listed
from hyperjax.data.sources.tables import composed
from hyperjax.errors import UserError

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2"),
    # Pillow cannot read these. They are photographs all the same, so they must not go unnoticed.
    *(".heic", ".heif", ".jxl"),
)
LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__", "icon\r"}

logger = logging.getLogger(__name__)


def existing(path: str) -> Path:
    if "://" in path:
        raise UserError(f"{path} is not a local path. Copy or mount the data first.")
    if not (found := Path(path).expanduser()).exists():
        raise UserError(f"{path} does not exist.")
    return found


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a person sees in a folder, in the same order on every system."""
    try:
        found = [e for e in os.scandir(folder) if e.name[0] != "." and e.name.lower() not in LITTER]
    except OSError as error:
        raise UserError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    return sorted(found, key=lambda entry: composed(entry.name))


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in entries(folder) if entry.is_dir()]


def _walk(folder: Path, prefix: str, ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    if (real := folder.resolve()) in ancestors:
        raise UserError(f"{folder} is a link to a folder that contains it.")
    for entry in entries(folder):
        if entry.is_dir():
            yield from _walk(folder / entry.name, f"{prefix}{entry.name}/", (*ancestors, real))
        else:
            yield prefix + entry.name


def _is_image(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def has_images(folder: Path) -> bool:
    return any(map(_is_image, _walk(folder, "")))


def _report_skipped(root: Path, names: list[str], reason: str) -> None:
    if names:
        logger.warning("In %s, left out %s: %s.", root, reason, listed(names))


def image_files(folder: Path) -> list[str]:
    """The images at any depth in `folder`, by their paths from it."""
    names = list(_walk(folder, ""))
    _report_skipped(folder, [n for n in names if not _is_image(n)], "files that are not images")
    if not (images := list(filter(_is_image, names))):
        raise UserError(f"There are no images in {folder}.")
    return images


def read_classes(root: Path, folders: list[tuple[str, Path]]) -> Examples:
    """The images at any depth in folders under `root`, each given with the name of its class."""
    names, classes, others, empty = [], [], [], []
    for class_name, folder in folders:
        files = list(_walk(folder, f"{folder.relative_to(root)}/"))
        images = list(filter(_is_image, files))
        names += images
        classes += [class_name] * len(images)
        others += [name for name in files if not _is_image(name)]
        if not images:
            empty.append(folder.relative_to(root))
    if empty:
        raise UserError(f"In {root}, these class folders have no images: {listed(empty)}.")
    _report_skipped(root, others, "files that are not images")
    return Examples.named(FilePictures(root, names), classes)


def class_folders(folder: Path) -> list[tuple[str, Path]]:
    """The name and folder of each class in `folder`."""
    if not (found := subfolders(folder)):
        raise UserError(f"{folder} has no class folders: expected CLASS/IMAGE.jpg inside it.")
    loose = [e.name for e in entries(folder) if _is_image(e.name) and not e.is_dir()]
    _report_skipped(folder, loose, "images that are in no class folder")
    return [(composed(path.name), path) for path in found]


def part_folders(root: Path) -> dict[str, Path]:
    """The folders of `root` that are parts of a data set. None, if they are its classes."""
    parts: dict[str, Path] = {}
    for folder in subfolders(root):
        part = PART_NAMES.get(folder.name.lower())
        if part and parts.setdefault(part, folder) != folder:
            raise UserError(f"Both {parts[part]} and {folder} could be the {part} data.")
    # Beside bus/ and car/, a train/ with no folders in it is a class.
    if len(parts) < len(subfolders(root)) and not any(map(subfolders, parts.values())):
        return {}
    return parts


def read_folders(root: Path) -> Parts:
    """Class folders, in `root` itself or in its train/, val/ and test/."""
    parts = part_folders(root) or {"train": root}
    if "train" not in parts:
        raise UserError(f"{root} has {listed(p.name for p in parts.values())} but no 'train'.")
    if root not in parts.values():
        others = [folder.name for folder in subfolders(root) if folder not in parts.values()]
        if others and len(parts) == 1:
            raise UserError(
                f"{root} has {listed(others)} beside {parts['train'].name!r}. Name the folder of "
                f"test images 'test' or 'val'; or if these are classes, rename {parts['train']}."
            )
        _report_skipped(root, others, "folders other than train, val and test")
    # ImageNet and competitions come with a test/ whose labels are secret.
    if {"validation", "test"} <= set(parts) and not subfolders(parts["test"]):
        logger.warning("%s has no class folders, so val is the test data.", parts.pop("test"))
    return {part: read_classes(folder, class_folders(folder)) for part, folder in parts.items()}
