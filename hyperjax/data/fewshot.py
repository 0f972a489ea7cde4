"""Few-shot data sets, whose training, validation and test classes are all different."""

import itertools
from pathlib import Path

import numpy as np

from hyperjax.data.dataset import Dataset, Split
from hyperjax.data.images.pictures import FilePictures
from hyperjax.data.preprocessing import (
    Earlier,
    assemble,
    choose_framing,
    reading_for,
    to_splits,
)
from hyperjax.data.sources import folders, memory, tables, tfds
from hyperjax.data.sources.examples import PART_NAMES, Examples, Parts, listed
from hyperjax.data.sources.memory import Source
from hyperjax.errors import UserError

IMAGE_SIZES = {"omniglot": 28, "cub": 84, "mini_imagenet": 84}
PARTS = ("train", "validation", "test")
SPLITS = Path(__file__).parent / "splits"


def load_fewshot_dataset(
    name: str,
    path: Source | None,
    *,
    image_size: int | None,
    crop_fraction: float,
    tfds_dir: str | None = None,
    channels: int | None = None,
    earlier: Earlier | None = None,
) -> Dataset:
    """Load three splits, each with classes of its own and labels from 0.

    Args:
        name: `omniglot`, `cub` or `mini_imagenet`.
        path: That data set as it is distributed; or, whatever the name, class folders in train/,
            val/ and test/, or arrays of those three parts. None reads Omniglot or CUB from TFDS.
        image_size: None is 28 for Omniglot and 84 for the other two. For class folders, and for
            the other arguments, see `load_dataset`.
    """
    root = folders.existing(path) if path and not memory.is_arrays(path) else None
    own = folders.part_folders(root, reading_for(earlier).format_1) if root else {}
    is_own = len(own) == len(PARTS) or memory.is_arrays(path)
    if memory.is_arrays(path):
        if len(parts := memory.read_arrays(path, reading_for(earlier))) < len(PARTS):
            raise UserError(f"Few-shot arrays need the parts {listed(PARTS)}, not {listed(parts)}.")
    elif is_own:
        parts = {part: folders.read_classes(f, folders.class_folders(f)) for part, f in own.items()}
    elif name in IMAGE_SIZES:
        read = {"omniglot": _omniglot, "cub": _cub, "mini_imagenet": _mini_imagenet}[name]
        parts = read(root, tfds_dir)
        image_size = IMAGE_SIZES[name] if image_size is None else image_size
    else:
        raise UserError(
            f"For few-shot learning, data.name must be one of {listed(IMAGE_SIZES)}, not {name!r}; "
            "or data.path must hold train/, val/ and test/, each with its own class folders."
        )
    for first, second in itertools.combinations(PARTS, 2):
        if shared := set(parts[first].class_names) & set(parts[second].class_names):
            raise UserError(
                f"Few-shot splits must not share classes, but {first} and {second} both have "
                f"{listed(sorted(shared))}."
            )
    pictures = parts["train"].pictures
    framing = choose_framing(pictures, image_size, crop_fraction, channels, earlier)
    splits = list(map(to_splits(parts, framing, earlier).__getitem__, PARTS))
    if name == "omniglot" and not is_own:
        splits = [_with_rotations(split) for split in splits]
    train, validation, test = splits
    return assemble(parts, (train, validation, test), framing, earlier)


def _omniglot(root: Path | None, tfds_dir: str | None) -> Parts:
    if root is None:
        return _divide(tfds.read_omniglot(tfds_dir), "omniglot")
    halves = [root / "images_background", root / "images_evaluation"]
    if not all(half.is_dir() for half in halves):
        raise _wrong_layout(root, "Omniglot's images_background/ and images_evaluation/")
    # Archive tools often unpack each half into a second folder of the same name.
    halves = [half / half.name if (half / half.name).is_dir() else half for half in halves]
    characters = [
        (f"{alphabet}/{character}", folder)
        for half in halves
        for alphabet, alphabet_folder in folders.class_folders(half)
        for character, folder in folders.class_folders(alphabet_folder)
    ]
    return _divide(folders.read_classes(root, characters), "omniglot")


def _cub(root: Path | None, tfds_dir: str | None) -> Parts:
    if root is None:
        return _divide(tfds.read_cub(tfds_dir, sorted(_published_split("cub"))), "cub")
    distributed = [root / "CUB_200_2011" / "images", root / "images"]
    # The few-shot split pools the images that the data set's own split keeps apart.
    pools = [f for f in distributed if f.is_dir()][:1] or folders.part_folders(root).values()
    species = [entry for pool in pools or [root] for entry in folders.class_folders(pool)]
    return _divide(folders.read_classes(root, species), "cub")


def _mini_imagenet(root: Path | None, tfds_dir: str | None) -> Parts:
    expected = "miniImageNet's images/, train.csv, val.csv and test.csv"
    if root is None:
        raise UserError(f"TFDS has no miniImageNet. Set data.path to a folder with {expected}.")
    files = [root / f"{part}.csv" for part in ("train", "val", "test")]
    if not all(path.exists() for path in [root / "images", *files]):
        raise _wrong_layout(root, expected)
    parts, seen = {}, set[str]()
    for part, file in zip(PARTS, files, strict=True):
        class_of = dict(sorted(tables.read_mapping(file, "filename", "label").items()))
        if repeated := seen & set(class_of):
            raise UserError(f"{file} repeats images of another split: {listed(sorted(repeated))}.")
        seen |= set(class_of)
        pictures = FilePictures(root / "images", list(class_of))
        parts[part] = Examples.named(pictures, list(class_of.values()), file)
    return parts


def _wrong_layout(root: Path, expected: str) -> UserError:
    return UserError(f"{root} must hold {expected}, or class folders in train/, val/ and test/.")


def _published_split(name: str) -> dict[str, str]:
    return tables.read_mapping(SPLITS / f"{name}.csv", "class", "split")


def _divide(examples: Examples, name: str) -> Parts:
    """Divide whichever classes are present as a published split does."""
    split_of = _published_split(name)
    if unknown := [name for name in examples.class_names if name not in split_of]:
        raise UserError(
            f"The published split has classes such as {next(iter(split_of))!r}, and not "
            f"{listed(unknown)}. Put classes of your own in train/, val/ and test/."
        )
    names = np.array(examples.class_names)[examples.labels]
    part_of = np.array([PART_NAMES[split_of[name]] for name in examples.class_names])
    parts = {}
    for part in PARTS:
        if not len(rows := np.flatnonzero(part_of[examples.labels] == part)):
            raise UserError(f"The data has none of the published split's {part} classes.")
        origin = f"the published {part} classes of {examples.origin}"
        parts[part] = Examples.named(examples.pictures.take(rows), names[rows].tolist(), origin)
    return parts


def _with_rotations(split: Split) -> Split:
    """Each quarter turn of a character is a class of its own."""
    images, turns = split.images[:], range(4)
    return Split(
        np.concatenate([np.rot90(images, turn, axes=(1, 2)) for turn in turns]),
        np.concatenate([split.labels + turn * len(split.class_names) for turn in turns]),
        tuple(f"{name}/rot{90 * turn:03}" for turn in turns for name in split.class_names),
        origin=f"{split.origin}, in four rotations",
    )
