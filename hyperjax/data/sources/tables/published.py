"""Well-known data sets whose labels or split are in a file of their own design."""

from collections.abc import Iterator
from pathlib import Path

from hyperjax.data.sources import folders
from hyperjax.data.sources.splits import ReadOptions, StoredSplits
from hyperjax.data.sources.tables import text
from hyperjax.data.sources.tables.labels import Entry, from_entries
from hyperjax.errors import UserError


def read_published(root: Path, options: ReadOptions) -> tuple[StoredSplits, list[Path]] | None:
    """The splits, and the files that gave them, if `root` is one of these data sets."""
    if (table := root / "val" / "val_annotations.txt").exists() and (root / "val/images").is_dir():
        return _imagenet(root, table, _tiny_imagenet_validation(table), options), [table]
    if (table := root / "LOC_val_solution.csv").exists() and (root / "ILSVRC").is_dir():
        images = root / "ILSVRC" / "Data" / "CLS-LOC"
        if not folders.subfolders(images / "val"):
            return _imagenet(images, table, _kaggle_validation(table), options), [table]
        return folders.read_folders(images), []  # someone has sorted it into classes
    base = root.parent if root.name == "images" else root
    files = [base / "images.txt", base / "train_test_split.txt"]
    if all(file.exists() for file in files):
        images, origin = base / "images", str(files[1])
        return from_entries(
            images, _cub(*files), folders.image_files(images), origin, options
        ), files
    return None


def _imagenet(
    root: Path, table: Path, validation: Iterator[Entry], options: ReadOptions
) -> StoredSplits:
    """The training images are in class folders, and the test images' labels are secret."""
    images = list(filter(folders.is_image, folders.walk(root)))
    paths = (image.split("/") for image in images)
    train = [Entry("/".join(p), p[1], "train") for p in paths if p[0] == "train" and len(p) > 2]
    splits = from_entries(root, [*train, *validation], images, str(table), options)
    if "train" in splits:
        splits["train"] = splits["train"]._replace(origin=str(root / "train"))
    return splits


def _tiny_imagenet_validation(table: Path) -> Iterator[Entry]:
    for name, label in _pairs(table, "\t").items():
        yield Entry(f"val/images/{name}", label, "validation")


def _kaggle_validation(table: Path) -> Iterator[Entry]:
    for name, boxes in text.read_mapping(table, "imageid", "predictionstring").items():
        yield Entry(f"val/{name}.JPEG", boxes.split()[0], "validation")


def _cub(names: Path, split: Path) -> Iterator[Entry]:
    is_training = _pairs(split, " ")
    for number, name in _pairs(names, " ").items():
        if is_training.get(number) not in ("0", "1"):
            raise UserError(f"{split} needs a 0 or a 1 for image {number}, {name!r}.")
        yield Entry(name, name.partition("/")[0], "train" if is_training[number] == "1" else "test")


def _pairs(table: Path, delimiter: str) -> dict[str, str]:
    """The first two cells of each row."""
    pairs = {}
    for line, cells in text.read_rows(table, delimiter):
        if len(cells) < 2:
            raise UserError(f"{table}, line {line}: expected two values, found {cells[0]!r}.")
        pairs[cells[0]] = cells[1]
    return pairs
