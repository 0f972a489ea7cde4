"""`images.npz`: the list of a run's images, with the split, label and checksum of each."""

from typing import NamedTuple

import numpy as np
from etils import epath

from hyperjax import files
from hyperjax.data import Dataset
from hyperjax.data.listed import ListedSplit
from hyperjax.data.splitting import hashes_of
from hyperjax.errors import UserError
from hyperjax.hashing import NO_CHECKSUMS, Checksums

FILE = "images.npz"


class SeenImages(NamedTuple):
    """Hashes of the images that some weights were trained or validated on, and of the former."""

    seen: Checksums = NO_CHECKSUMS
    trained: Checksums = NO_CHECKSUMS


class Manifest(NamedTuple):
    """Resuming and evaluating follow this list, whatever the readers now make of the data.

    Attributes:
        seen: The images that have shaped the run's weights, including those before a warm start.
        inherited: The hashes of the images that the initial weights had already seen.
    """

    splits: dict[str, ListedSplit]
    seen: SeenImages
    inherited: Checksums

    @classmethod
    def of(cls, dataset: Dataset, before: SeenImages | None = None) -> "Manifest":
        before = before or SeenImages()
        trained = np.union1d(before.trained, hashes_of(dataset.train))
        seen = np.union1d(before.seen, hashes_of(dataset.train, dataset.validation))
        splits = {name: ListedSplit.of(split) for name, split in dataset.splits.items()}
        return cls(splits, SeenImages(seen, trained), before.seen)

    @classmethod
    def read(cls, workdir: epath.Path) -> "Manifest | None":
        if not (workdir / FILE).exists():
            return None
        arrays = files.read_arrays(workdir / FILE)
        try:
            names = [
                "train",
                *(name for name in ("validation", "test") if f"{name}.labels" in arrays),
            ]
            splits = {
                name: ListedSplit(*(arrays[f"{name}.{column}"] for column in ListedSplit._fields))
                for name in names
            }
            return cls(splits, SeenImages(arrays["seen"], arrays["trained"]), arrays["inherited"])
        except KeyError as error:
            raise UserError(f"{workdir / FILE} is damaged: it has no array {error}") from None

    def write(self, workdir: epath.Path) -> None:
        columns = {
            f"{name}.{column}": array
            for name, split in self.splits.items()
            for column, array in split._asdict().items()
        }
        files.write_arrays(
            workdir / FILE, **columns, **self.seen._asdict(), inherited=self.inherited
        )

    def describes(self, dataset: Dataset) -> bool:
        splits = dataset.splits
        return splits.keys() == self.splits.keys() and all(
            self.splits[name].describes(split) for name, split in splits.items()
        )
