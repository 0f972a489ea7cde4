"""What the loaders return."""

from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Int

from hyperjax.data.images.loading import Images, LazyImages
from hyperjax.data.images.pictures import ArrayPictures, Pictures


@dataclass(frozen=True)
class Preprocessing:
    """How an image becomes a model's input. A run stores it, and then needs no data.

    Attributes:
        shape: Height, width and channels of the input.
        crop_fraction: An image is scaled to cover `shape / crop_fraction`, and its centre is kept.
        mean: Of the training pixels in [0, 1], by channel. The model applies it.
        std: Likewise, and never 0.
    """

    shape: tuple[int, int, int]
    crop_fraction: float
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def __post_init__(self) -> None:
        # JSON gives lists back.
        for name in ("shape", "mean", "std"):
            object.__setattr__(self, name, tuple(getattr(self, name)))


@dataclass(frozen=True, eq=False)
class Split:
    """Labelled images.

    Attributes:
        images: uint8 (n, h, w, c), as evaluation sees them. Lazy if they are many.
        labels: int32 indices into `class_names`.
        class_names: In the order of the labels.
        originals: The images before they were scaled and cropped, if they were.
    """

    images: Images
    labels: Int[np.ndarray, " n"]
    class_names: tuple[str, ...]
    originals: Pictures | None = field(default=None, repr=False)

    @property
    def pictures(self) -> Pictures:
        """The most that is known of each image, for random crops."""
        if isinstance(self.images, LazyImages):
            return self.images.pictures
        return self.originals or ArrayPictures(self.images)

    def take(self, indices: Int[np.ndarray, " m"]) -> "Split":
        """The examples at `indices`, with the same classes."""
        pictures = self.pictures.take(indices)
        if isinstance(self.images, LazyImages):
            images: Images = replace(self.images, pictures=pictures)
        else:
            images = self.images[indices]
        return Split(images, self.labels[indices], self.class_names, pictures)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A data set, ready for training.

    Attributes:
        superclasses: The superclass of each class, where the data has a hierarchy.
        fingerprint: Identifies the images and labels, wherever they are stored.
    """

    train: Split
    validation: Split | None
    test: Split
    preprocessing: Preprocessing
    fingerprint: str
    superclasses: Int[np.ndarray, " classes"] | None = None
