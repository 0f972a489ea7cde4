"""What the loaders return."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from jaxtyping import Int, UInt64

from hyperjax.data.images.decoding import PixelRange
from hyperjax.data.images.loading import LazyImages, ResizedImages, take
from hyperjax.data.images.stored import ArrayImages, StoredImages
from hyperjax.data.images.survey import pixel_hashes
from hyperjax.data.images.views import CentreCrop, Padded, View
from hyperjax.data.sources.splits import Groups, Subjects, joined_groups, listed
from hyperjax.data.taxonomy import Taxonomy
from hyperjax.hashing import row_checksums

_NOTABLE_CROP = 0.1


@dataclass(frozen=True)
class Preprocessing:
    """How an image becomes a model's input. A run stores it, and then needs no data.

    Attributes:
        shape: Height, width and channels of the input.
        crop_fraction: An image is scaled to cover `shape / crop_fraction`, and its centre is kept.
        mean: Of the training pixels in [0, 1], by channel. The model applies it.
        std: Their standard deviation, which is never 0.
        pixel_range: The values that are black and white in images of more than 8 bits. None if
            the training data had no such images.
        takes_features: The inputs are another network's features, as float32 of shape (1, 1, d).
        fit: "crop" keeps the centre. "pad" and "squash" keep the whole image, at any fraction.
    """

    shape: tuple[int, int, int]
    crop_fraction: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    pixel_range: PixelRange | None = None
    takes_features: bool = False
    fit: str = "crop"

    def __post_init__(self) -> None:
        # A stored run comes back from JSON with lists in place of tuples.
        for name in ("shape", "mean", "std", "pixel_range"):
            if (values := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(values))

    @property
    def view(self) -> View:
        if self.fit == "crop":
            return CentreCrop(self.shape, self.crop_fraction)
        return {"pad": Padded, "squash": View}[self.fit](self.shape)


@dataclass(frozen=True, eq=False)
class Split:
    """Labelled images.

    Attributes:
        images: uint8 (n, h, w, c), as evaluation sees them. Lazy if they are many. Features
            are float32 (n, 1, 1, d).
        labels: int32 indices into `class_names`.
        class_names: In the order of the labels.
        originals: The images before they were scaled and cropped, if they were.
        origin: Where they came from, in words.
        subjects: Which images show one subject, if a label table says so.
    """

    images: ResizedImages
    labels: Int[np.ndarray, " n"]
    class_names: tuple[str, ...]
    originals: StoredImages | None = field(default=None, repr=False)
    origin: str = "memory"
    subjects: Subjects | None = None

    @property
    def stored(self) -> StoredImages:
        """The images at their full size if that is known, for random crops."""
        if isinstance(self.images, LazyImages):
            return self.images.stored
        return self.originals or ArrayImages(self.images)

    @cached_property
    def image_hashes(self) -> UInt64[np.ndarray, "kinds n"]:
        """Hashes of each image's resized pixels, of its own pixels, and last of its stored bytes.

        Lazy images lack the first, and those from TFDS the second too, to save decoding them all.
        """
        stored, is_lazy = self.stored, isinstance(self.images, LazyImages)
        own = [] if is_lazy and stored.is_uniform else [pixel_hashes(stored)]
        if is_lazy:
            return np.stack([*own, stored.checksums])
        is_unchanged = self.images is getattr(stored, "array", None)
        resized = stored.checksums if is_unchanged else row_checksums(self.images[:])
        return np.stack([resized, *own, stored.checksums])

    @property
    def absent_classes(self) -> list[str]:
        counts = np.bincount(self.labels, minlength=len(self.class_names))
        return [name for name, count in zip(self.class_names, counts, strict=True) if not count]

    @property
    def groups(self) -> Groups:
        """A number for each image, which is equal for copies and for images of one subject."""
        copies = self.image_hashes[0]
        return joined_groups(copies, self.subjects.numbers) if self.subjects else copies

    def take(self, indices: Int[np.ndarray, " m"], origin: str | None = None) -> "Split":
        """The examples at `indices`, with the same classes."""
        stored, images = self.stored.take(indices), take(self.images, indices)
        subjects = self.subjects and self.subjects.take(indices)
        labels, origin = self.labels[indices], origin or self.origin
        return Split(images, labels, self.class_names, stored, origin, subjects)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A data set, ready for training.

    Attributes:
        test: None only for a run that trains on all the images.
        data_hash: A hash of the source's images and labels, wherever they are stored.
        overlap: How many "test" and "validation" images are equal to a training image.
        taxonomy: The tree over the classes, if there is one. Training labels may name its nodes.
        first_label: The number, 0 or 1, that the first line of `classes.txt` names, if it is read.
    """

    train: Split
    validation: Split | None
    test: Split | None
    preprocessing: Preprocessing
    data_hash: str
    overlap: dict[str, int]
    taxonomy: Taxonomy | None = None
    first_label: int | None = None

    @property
    def splits(self) -> dict[str, Split]:
        """The splits that the data set has, by name."""
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in named.items() if split}

    @property
    def subject_overlap(self) -> int:
        """How many test images show a subject that training images show too."""
        if not (self.test and self.test.subjects and self.train.subjects):
            return 0
        return int(np.isin(self.test.subjects.numbers, self.train.subjects.numbers).sum())

    @property
    def class_names(self) -> tuple[str, ...]:
        """The training labels that are classes, without the inner nodes of a taxonomy."""
        return self.train.class_names[: len(self.taxonomy.lineages) if self.taxonomy else None]

    def describe(self) -> str:
        """What was read, for a person to check."""
        names, (height, width, channels) = self.class_names, self.preprocessing.shape
        inputs = f"Inputs are {height} × {width} {'colour' if channels == 3 else 'grey'} pixels"
        if self.preprocessing.takes_features:
            inputs = f"Inputs are {channels:,} features, so there is no backbone or augmentation"
        if pixel_range := self.preprocessing.pixel_range:
            inputs += ", from black at {:g} to white at {:g}".format(*pixel_range)
        lines = [f"{len(names):,} classes: {listed(names)}. {inputs}."]
        if (lost := self._cropped_away()) >= _NOTABLE_CROP:
            lines.append(
                f"  Cropping to that shape hides {lost:.0%} of an image on average. To see all "
                "of it, set data.fit to pad or squash."
            )
        counts = np.bincount(self.train.labels, minlength=len(names))[: len(names)]
        fewest, most = (f"{counts[k]:,} ({names[k]!r})" for k in (counts.argmin(), counts.argmax()))
        sizes = f"from {fewest} to {most}" if np.ptp(counts) else f"{counts[0]:,}"
        lines.append(f"  training images of a class: {sizes}")
        for name, split in self.splits.items():
            lines.append(f"  {name}: {len(split.labels):,} images, {split.origin}")
            if count := self.overlap.get(name):
                lines[-1] += f"; {count:,} of them are also training images"
        if count := self.subject_overlap:
            lines[-1] += f"; {count:,} of them show a subject of the training images"
        if self.taxonomy:
            levels = enumerate(self.taxonomy.levels)
            nodes = [f"{len(self.taxonomy.nodes(k)):,} of {name!r}" for k, name in levels]
            lines.append(f"  taxonomy: {', '.join(nodes)}")
            if count := int(np.sum(self.train.labels >= len(names))):
                lines[-1] += f"; {count:,} training images are labelled above their class"
        return "\n".join(lines)

    def _cropped_away(self) -> float:
        """The mean fraction of a training image that its proportions leave outside the input."""
        inputs = self.preprocessing
        if inputs.takes_features or inputs.fit != "crop":
            return 0.0
        sample = self.train.stored.sample(32)
        widths, heights = np.transpose([sample.read(k, 64).size for k in range(len(sample))])
        ratios = widths / heights * inputs.shape[0] / inputs.shape[1]
        return float(1 - np.minimum(ratios, 1 / ratios).mean())
