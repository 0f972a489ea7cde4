"""Data in folders of image files, as people keep them."""

import os
from collections.abc import Iterator
from pathlib import Path

from hyperjax.data.images.stored import FileImages
from hyperjax.data.sources.splits import (
    SPLIT_NAMES,
    StoredSplit,
    StoredSplits,
    listed,
    report_left_out,
    split_in,
)
from hyperjax.data.sources.tables.text import composed, readable
from hyperjax.errors import UserError

EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".heic", ".heif"),
    ".jxl",  # Pillow cannot read these, but they are photographs and must not go unnoticed.
)
DATA_FILES = (
    *(".npz", ".npy", ".mat", ".h5", ".hdf5", ".pkl", ".pt", ".parquet", ".bin"),
    *(".csv", ".tsv", ".txt", ".json", ".jsonl", ".xml", ".xls", ".xlsx"),
    *(".zip", ".tar", ".gz", ".tgz"),
)
LITTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__", "icon\r"}


def existing(path: str) -> Path:
    if "://" in path:
        raise UserError(f"{path} is not a local path. Copy or mount the data first.")
    if not (found := Path(path).expanduser()).exists():
        raise UserError(f"{path} does not exist.")
    return found


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's entries without hidden and system files, in the same order on every system."""
    try:
        found = [e for e in os.scandir(folder) if e.name[0] != "." and e.name.lower() not in LITTER]
    except OSError as error:
        raise UserError(f"Cannot read the folder {folder}: {error.strerror}.") from None
    return sorted(found, key=lambda entry: composed(entry.name))


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in entries(folder) if entry.is_dir()]


def walk(folder: Path, prefix: str = "", ancestors: tuple[Path, ...] = ()) -> Iterator[str]:
    if (real := folder.resolve()) in ancestors:
        raise UserError(f"{folder} is a link to a folder that contains it.")
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk(folder / entry.name, f"{prefix}{entry.name}/", (*ancestors, real))
        else:
            yield prefix + entry.name


def is_image(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def has_images(folder: Path) -> bool:
    return any(map(is_image, walk(folder)))


def report_data_files(root: Path, unread: list[str]) -> None:
    names = [name for name in unread if name.lower().endswith(DATA_FILES)]
    report_left_out(root, names, "other files that may hold data or labels")


def image_files(folder: Path) -> list[str]:
    """The images at any depth in `folder`, by their paths from it."""
    names = list(walk(folder))
    report_left_out(folder, [n for n in names if not is_image(n)], "files that are not images")
    if not (images := list(filter(is_image, names))):
        raise UserError(f"There are no images in {folder}.")
    return images


def read_classes(root: Path, folders: list[tuple[str, Path]]) -> StoredSplit:
    """The images at any depth in folders under `root`, each given with the name of its class."""
    names, classes, others, empty = [], [], [], []
    for class_name, folder in folders:
        files = list(walk(folder, f"{folder.relative_to(root)}/"))
        images = list(filter(is_image, files))
        names += images
        classes += [class_name] * len(images)
        others += [name for name in files if not is_image(name)]
        if not images:
            empty.append(folder.relative_to(root))
    if empty:
        raise UserError(f"In {root}, these class folders have no images: {listed(empty)}.")
    report_left_out(root, others, "files that are not images")
    return StoredSplit.named(FileImages(root, names), classes, root)


def class_folders(folder: Path) -> list[tuple[str, Path]]:
    """The name and folder of each class in `folder`."""
    if not (found := subfolders(folder)):
        raise UserError(
            f"{folder} has no class folders: expected CLASS/IMAGE.jpg inside it, or a labels.csv "
            "with the columns filename and label."
        )
    loose = [e.name for e in entries(folder) if is_image(e.name) and not e.is_dir()]
    report_left_out(folder, loose, "images that are in no class folder")
    return [(readable(path.name), path) for path in found]


def split_folders(root: Path) -> dict[str, Path]:
    """The folders of `root` that are splits of a data set. It is empty if they are its classes."""
    everything = subfolders(root)
    exact = {f: SPLIT_NAMES[f.name.lower()] for f in everything if f.name.lower() in SPLIT_NAMES}
    named = {f: split for f in everything if (split := split_in(f.name))} or exact
    others = [f for f in everything if f not in named and has_images(f)]
    # Beside bus/ and car/, a train/ with no folders in it is a class, as is test_tube/ among many.
    are_several = len(set(named.values())) > 1 and len(others) < len(named)
    is_alone = not others and len(named) == 1
    has_classes = len(others) < 3 and any(
        len(subfolders(folder)) > 1 or subfolders(folder) == [folder / folder.name]
        for folder, split in named.items()
        if split == "train"
    )
    if not (are_several or is_alone or has_classes or any(map(subfolders, exact))):
        return {}
    splits: dict[str, Path] = {}
    for folder, split in named.items():
        has_rival = list(named.values()).count(split) > 1
        is_outranked = folder not in exact and has_rival and {split, "test"} & set(exact.values())
        if not is_outranked and splits.setdefault(split, folder) != folder:
            raise UserError(f"Both {splits[split]} and {folder} could be the {split} data.")
    return splits


def is_wrapper(outer: Path, inner: Path) -> bool:
    """Whether `outer` has no images of its own, and `inner` has more in it than images."""
    holds_more = any(e.is_dir() or e.name.endswith((".csv", ".npz")) for e in entries(inner))
    return holds_more and not any(is_image(entry.name) for entry in entries(outer))


def unwrapped(folder: Path) -> Path:
    """The inner folder of seg_train/seg_train/ or train/images/, as archives leave them."""
    match subfolders(folder):
        case [inner] if inner.name in (folder.name, "images") and is_wrapper(folder, inner):
            return inner
    return folder


def has_class_folders(root: Path) -> bool:
    splits = split_folders(root)
    folder = splits.get("train") or next(iter(splits.values()), root)
    return sum(map(has_images, subfolders(unwrapped(folder)))) > 1


def read_folders(root: Path) -> StoredSplits:
    """Class folders, in `root` itself or in its train/, val/ and test/."""
    splits = split_folders(root)
    if not splits:
        classes = class_folders(root)
        if any(len(split_folders(folder)) > 1 for _, folder in classes):
            raise UserError(
                f"A folder in {root} has its own training and test folders. Arrange them as "
                "train/CLASS and test/CLASS, or give one of them as the data."
            )
        return {"train": read_classes(root, classes)}
    others = [folder.name for folder in subfolders(root) if folder not in splits.values()]
    if list(splits) == ["train"] and (
        rivals := [name for name in others if has_images(root / name)]
    ):
        raise UserError(
            f"{root} has {listed(rivals)} beside {splits['train'].name!r}. Name the folder of "
            f"test images 'test' or 'val'; or if these are classes, rename {splits['train']}."
        )
    report_left_out(root, others, "folders other than train, val and test")
    loose = [entry.name for entry in entries(root) if is_image(entry.name)]
    report_left_out(root, loose, "images that are in no class folder")
    splits = {split: unwrapped(folder) for split, folder in splits.items()}
    # ImageNet and competitions come with a test/ whose labels are secret.
    if len(splits) > 1 and "test" in splits and _is_unlabelled(splits["test"]):
        name = splits.pop("test").relative_to(root)
        report_left_out(root, [name], "a test folder with no classes, which --predict can classify")
    for folder in splits.values():
        report_data_files(folder, [entry.name for entry in entries(folder) if entry.is_file()])
    return {split: read_classes(folder, class_folders(folder)) for split, folder in splits.items()}


def _is_unlabelled(folder: Path) -> bool:
    inner = [each.name for each in subfolders(folder)]
    return inner in ([], [folder.name], ["images"]) and has_images(folder)
