"""Finding listed images in a source by their checksums, with no guess about its layout."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from hyperjax.data.dataset import Preprocessing, Split
from hyperjax.data.images.stored import ArrayImages, FileImages, StoredImages, join
from hyperjax.data.sources import arrays, folders, memory, npz
from hyperjax.data.sources.splits import Groups, StoredSplit, StoredSplits, Subjects, listed
from hyperjax.data.sources.tfds import datasets as tfds
from hyperjax.errors import UserError
from hyperjax.hashing import Checksums


class ListedSplit(NamedTuple):
    """The images of a split, in order, without their pixels."""

    names: np.ndarray
    labels: Int[np.ndarray, " n"]
    checksums: Checksums
    class_names: np.ndarray
    subjects: Groups  # empty if the data names none

    @classmethod
    def of(cls, split: Split) -> "ListedSplit":
        names = np.array(split.class_names)
        subjects = split.subjects.numbers if split.subjects else np.empty(0, np.int32)
        return cls(split.stored.names, split.labels, split.image_hashes[-1], names, subjects)

    def describes(self, split: Split) -> bool:
        """Whether `split` has these images and labels, whatever their names are."""
        is_labelled_alike = np.array_equal(self.labels, split.labels)
        return is_labelled_alike and np.array_equal(self.checksums, split.image_hashes[-1])


def find_listed(
    splits: Mapping[str, ListedSplit],
    name: str,
    path: memory.Source | None,
    preprocessing: Preprocessing,
    tfds_dir: str | None,
) -> StoredSplits:
    """The listed images, from among all that `path` holds, or else the data set `name`."""
    collections = list(_collections(name, path, preprocessing, tfds_dir))
    where, found = memory.describe(path or name), {}
    for key, split in splits.items():
        hits = [np.isin(split.checksums, each.checksums) for each in collections]
        if not any(map(np.all, hits)):
            missing = split.names[~max(hits, key=np.sum)] if hits else split.names
            raise UserError(
                f"{len(missing):,} of the run's {key} images are not in {where}, or have changed: "
                f"{listed(name.decode(errors='replace') for name in missing)}. To train on "
                "other images, choose another --workdir."
            )
        stored = collections[np.argmax(list(map(np.all, hits)))]
        order = np.argsort(stored.checksums, kind="stable")
        rows = order[np.searchsorted(stored.checksums[order], split.checksums)]
        class_names, origin = tuple(split.class_names.tolist()), f"{where}, as the run lists them"
        subjects = Subjects([], split.subjects) if len(split.subjects) else None
        found[key] = StoredSplit(
            stored.subset(rows), split.labels, class_names, origin, None, subjects
        )
    return found


def _collections(
    name: str, path: memory.Source | None, preprocessing: Preprocessing, tfds_dir: str | None
) -> Iterator[StoredImages]:
    if memory.is_arrays(path):
        pairs = path.values() if isinstance(path, Mapping) else [path]
        yield from _joined((np.asarray(pair[0]) for pair in pairs), preprocessing)
    elif path:
        root = folders.existing(path)
        names = list(folders.walk(root)) if root.is_dir() else [""]
        archives = [root / name for name in names if (root / name).suffix.lower() == ".npz"]
        yield from _joined((array for *_, array in npz.all_arrays(archives)), preprocessing)
        if images := [n for n in filter(folders.is_image, names) if (root / n).stat().st_size]:
            yield FileImages(root, images)
    elif name == "digits":
        yield join([split.stored for split in arrays.read_digits().values()])
    else:
        yield tfds.read_all(name, tfds_dir)


def _joined(found: Iterable[np.ndarray], preprocessing: Preprocessing) -> Iterator[StoredImages]:
    """One collection for each shape and type of image, since a split may span several files."""
    alike, is_features = defaultdict(list), preprocessing.takes_features
    for array in found:
        alike[array.shape[1:], array.dtype].append(array)
    for group in alike.values():
        with contextlib.suppress(ValueError):  # These arrays hold labels, or something else.
            array, pixel_range = np.concatenate(group), preprocessing.pixel_range
            if is_features:
                yield arrays.FeatureRows(arrays.as_features(array, ""))
            else:
                images = arrays.as_images(array, "", deep=pixel_range is not None)
                yield ArrayImages(images).in_eight_bits(pixel_range)
