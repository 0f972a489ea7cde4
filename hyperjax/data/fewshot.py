"""Few-shot data sets, whose training, validation and test classes are all different."""

import itertools
from pathlib import Path

import numpy as np

from hyperjax.data.dataset import Dataset, Preprocessing, Split
from hyperjax.data.images.stored import FileImages
from hyperjax.data.preprocessing import assemble, choose_preprocessing, hash_of, options_for, resize
from hyperjax.data.sources import folders, memory
from hyperjax.data.sources.memory import Source
from hyperjax.data.sources.splits import SPLIT_NAMES, StoredSplit, StoredSplits, listed
from hyperjax.data.sources.tables import text
from hyperjax.data.sources.tfds import datasets as tfds
from hyperjax.errors import UserError
from hyperjax.hashing import NO_CHECKSUMS, Checksums

IMAGE_SIZES = {"omniglot": 28, "cub": 84, "mini_imagenet": 84}
SPLITS = ("train", "validation", "test")
PUBLISHED = Path(__file__).parent / "splits"


def load_fewshot_dataset(
    name: str,
    path: Source | None,
    *,
    image_size: int | None,
    crop_fraction: float,
    fit: str = "crop",
    tfds_dir: str | None = None,
    channels: int | None = None,
    preprocessing: Preprocessing | None = None,
    seen: Checksums = NO_CHECKSUMS,
) -> Dataset:
    """Load three splits, each with classes of its own and labels from 0.

    Args:
        name: `omniglot`, `cub` or `mini_imagenet`.
        path: That data set as it is distributed; or, whatever the name, class folders in train/,
            val/ and test/, or arrays of those three splits. None reads Omniglot or CUB from TFDS.
        image_size: None is 28 for Omniglot and 84 for the other two. For class folders, and for
            the other arguments, see `load_dataset`.
    """
    root = folders.existing(path) if path and not memory.is_arrays(path) else None
    own = folders.split_folders(root) if root else {}
    is_own = len(own) == len(SPLITS) or memory.is_arrays(path)
    if memory.is_arrays(path):
        if len(splits := memory.read_arrays(path, options_for(preprocessing))) < len(SPLITS):
            raise UserError(
                f"Few-shot arrays need the splits {listed(SPLITS)}, not {listed(splits)}."
            )
    elif is_own:
        splits = {
            split: folders.read_classes(f, folders.class_folders(f)) for split, f in own.items()
        }
    elif name in IMAGE_SIZES:
        read = {"omniglot": _omniglot, "cub": _cub, "mini_imagenet": _mini_imagenet}[name]
        splits = read(root, tfds_dir)
        image_size = IMAGE_SIZES[name] if image_size is None else image_size
    else:
        raise UserError(
            f"For few-shot learning, data.name must be one of {listed(IMAGE_SIZES)}, not {name!r}; "
            "or data.path must hold train/, val/ and test/, each with its own class folders."
        )
    for first, second in itertools.combinations(SPLITS, 2):
        if shared := set(splits[first].class_names) & set(splits[second].class_names):
            raise UserError(
                f"Few-shot splits must not share classes, but {first} and {second} both have "
                f"{listed(sorted(shared))}."
            )
    stored = splits["train"].stored
    preprocessing = choose_preprocessing(
        stored, image_size, crop_fraction, fit, channels, preprocessing
    )
    resized = list(map(resize(splits, preprocessing).__getitem__, SPLITS))
    if name == "omniglot" and not is_own:
        resized = list(map(_with_rotations, resized))
    train, validation, test = resized
    return assemble((train, validation, test), preprocessing, hash_of(splits), seen=seen)


def _omniglot(root: Path | None, tfds_dir: str | None) -> StoredSplits:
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


def _cub(root: Path | None, tfds_dir: str | None) -> StoredSplits:
    if root is None:
        return _divide(tfds.read_cub(tfds_dir, sorted(_published_split("cub"))), "cub")
    distributed = [root / "CUB_200_2011" / "images", root / "images"]
    # The few-shot split pools the images that the data set's own split keeps apart.
    pools = [f for f in distributed if f.is_dir()][:1] or folders.split_folders(root).values()
    species = [entry for pool in pools or [root] for entry in folders.class_folders(pool)]
    return _divide(folders.read_classes(root, species), "cub")


def _mini_imagenet(root: Path | None, tfds_dir: str | None) -> StoredSplits:
    expected = "miniImageNet's images/, train.csv, val.csv and test.csv"
    if root is None:
        raise UserError(f"TFDS has no miniImageNet. Set data.path to a folder with {expected}.")
    files = [root / f"{split}.csv" for split in ("train", "val", "test")]
    if not all(path.exists() for path in [root / "images", *files]):
        raise _wrong_layout(root, expected)
    splits, seen = {}, set[str]()
    for split, file in zip(SPLITS, files, strict=True):
        class_of = dict(sorted(text.read_mapping(file, "filename", "label").items()))
        if repeated := seen & set(class_of):
            raise UserError(f"{file} repeats images of another split: {listed(sorted(repeated))}.")
        seen |= set(class_of)
        stored = FileImages(root / "images", list(class_of))
        splits[split] = StoredSplit.named(stored, list(class_of.values()), file)
    return splits


def _wrong_layout(root: Path, expected: str) -> UserError:
    return UserError(f"{root} must hold {expected}, or class folders in train/, val/ and test/.")


def _published_split(name: str) -> dict[str, str]:
    return text.read_mapping(PUBLISHED / f"{name}.csv", "class", "split")


def _divide(labelled: StoredSplit, name: str) -> StoredSplits:
    """Divide whichever classes are present as a published split does."""
    published = _published_split(name)
    if unknown := [name for name in labelled.class_names if name not in published]:
        raise UserError(
            f"The published split has classes such as {next(iter(published))!r}, and not "
            f"{listed(unknown)}. Put classes of your own in train/, val/ and test/."
        )
    names = np.array(labelled.class_names)[labelled.labels]
    split_of = np.array([SPLIT_NAMES[published[name]] for name in labelled.class_names])
    splits = {}
    for split in SPLITS:
        if not len(rows := np.flatnonzero(split_of[labelled.labels] == split)):
            raise UserError(f"The data has none of the published split's {split} classes.")
        origin = f"the published {split} classes of {labelled.origin}"
        splits[split] = StoredSplit.named(labelled.stored.take(rows), names[rows].tolist(), origin)
    return splits


def _with_rotations(split: Split) -> Split:
    """Each quarter turn of a character is a class of its own."""
    images, turns = split.images[:], range(4)
    return Split(
        np.concatenate([np.rot90(images, turn, axes=(1, 2)) for turn in turns]),
        np.concatenate([split.labels + turn * len(split.class_names) for turn in turns]),
        tuple(f"{name}/rot{90 * turn:03}" for turn in turns for name in split.class_names),
        origin=f"{split.origin}, in four rotations",
    )
