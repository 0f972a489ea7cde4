"""Data sets for classification, by name or from a path."""

from pathlib import Path

from hyperjax.data import arrays, assembly, folders, order, tables, tfds
from hyperjax.data.dataset import Dataset
from hyperjax.data.images.loading import LazyImages, check_readable
from hyperjax.data.sources.examples import Parts
from hyperjax.errors import UserError

TEST_FRACTION = 0.2  # Of each class, for data that comes with no test images.


def load_dataset(
    name: str,
    path: str | None,
    *,
    image_size: int | None,
    crop_fraction: float,
    validation_fraction: float,
    seed: int,
    tfds_dir: str | None = None,
    channels: int | None = None,
) -> Dataset:
    """Load labelled images.

    Args:
        name: `digits`, or a TFDS data set.
        path: `.npz` files or class folders. It wins over `name`.
        image_size: The side of the model's input. None keeps the images' size if they have just
            one, of at most 256 pixels a side, and otherwise means 64.
        crop_fraction: The share of an image's shorter side that evaluation sees.
        validation_fraction: The share of each training class to hold out. At 0, the validation
            split is the data's own, if it has one besides its test split.
        seed: Chooses the images that are held out.
        tfds_dir: Where TFDS keeps its data. None is TFDS's default.
        channels: 1 or 3. None is 1 for greyscale data and 3 for colour.

    >>> digits = load_dataset(
    ...     "digits", None, image_size=None, crop_fraction=1.0, validation_fraction=0.0, seed=0
    ... )
    >>> digits.train.images.shape, len(digits.test.labels)
    ((1442, 8, 8, 1), 355)
    """
    if not 0 <= validation_fraction < 1:
        raise UserError(
            f"data.validation_fraction must be at least 0 and below 1, not {validation_fraction}."
        )
    superclasses = None
    if path:
        root = folders.existing(path)
        parts = _read_path(root)
        if (table := (root if root.is_dir() else root.parent) / "superclasses.csv").exists():
            superclasses = tables.read_superclasses(table, parts["train"].class_names)
    elif name == "digits":
        parts = arrays.read_digits()
    else:
        parts, superclasses = tfds.read_labelled(name, tfds_dir)

    class_names = parts["train"].class_names
    if len(class_names) < 2:
        raise UserError(f"{path or name} has one class, {class_names[0]!r}. It needs two or more.")
    parts = {part: examples.with_classes(class_names, part) for part, examples in parts.items()}
    view = assembly.choose_view(parts["train"].pictures, image_size, crop_fraction, channels)
    splits = {part: assembly.to_split(examples, view) for part, examples in parts.items()}

    train, test = splits["train"], splits.get("test") or splits.pop("validation", None)
    validation = splits.get("validation")
    if test is None:
        train, test = assembly.hold_out(train, TEST_FRACTION, order.generator(seed, order.TEST))
    if validation_fraction:
        random = order.generator(seed, order.VALIDATION)
        train, validation = assembly.hold_out(train, validation_fraction, random)
    # Otherwise a damaged test image would come to light only once training had ended.
    for split in (validation, test):
        if split and isinstance(split.images, LazyImages):
            check_readable(split.pictures)
    preprocessing = assembly.measure(train.images, view, seed)
    fingerprint = assembly.fingerprint(parts)
    return Dataset(train, validation, test, preprocessing, fingerprint, superclasses)


def _read_path(root: Path) -> Parts:
    if files := arrays.npz_files(root):
        return arrays.read_npz(files)
    if not root.is_dir():
        raise UserError(f"data.path must be a folder or an .npz file, and {root} is neither.")
    return folders.read_folders(root)
