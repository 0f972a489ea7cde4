"""Images without labels, through a run's preprocessing: outliers, and images to classify."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from hyperjax.data.dataset import Preprocessing
from hyperjax.data.images.decoding import as_displayed, decode, eight_bits
from hyperjax.data.images.loading import ResizedArray, ResizedImages, decode_all, view_all
from hyperjax.data.images.stored import ArrayImages, FileImages, StoredImages
from hyperjax.data.images.views import View, Window
from hyperjax.data.preprocessing import check_inputs
from hyperjax.data.sources import arrays, folders, npz
from hyperjax.data.sources.splits import listed
from hyperjax.data.sources.tfds import datasets as tfds
from hyperjax.errors import UserError
from hyperjax.threads import in_threads


def load_images(
    source: str | Sequence[str],
    preprocessing: Preprocessing,
    *,
    tfds_dir: str | None = None,
    crop: bool = False,
    unreadable: list[str] | None = None,
) -> tuple[ResizedImages, tuple[str, ...]]:
    """Load images as a run's model expects them, with a name for each.

    Args:
        source: A TFDS name, an `.npz` file, a folder that holds `test.npz`, or any number of
            image files and folders of them. Where there are splits, the test split is read.
        preprocessing: The run's.
        tfds_dir: Where TFDS keeps its data.
        crop: Cut the input out of the centre of each image, instead of shrinking the image.
        unreadable: Given a list, files that cannot be read are left out, and it gets the reasons.

    Returns:
        uint8 images (n, h, w, c), lazy if they are many, and their paths or `SOURCE[ROW]`.
    """
    sources = [source] if isinstance(source, str | os.PathLike) else source
    pixel_range = preprocessing.pixel_range
    stored, names = _read(
        list(map(os.fspath, sources)), tfds_dir, pixel_range is not None, unreadable
    )
    check_inputs(preprocessing, stored, listed(sources))
    view = Window(preprocessing.shape) if crop else preprocessing.view
    return view_all(stored.in_eight_bits(pixel_range), view), tuple(names)


def preprocess(
    images: np.ndarray | Image.Image | Iterable[np.ndarray | Image.Image],
    preprocessing: Preprocessing,
) -> UInt8[np.ndarray, "n h w c"]:
    """Scale and crop images in memory as a run's evaluation does.

    Args:
        images: A batch as one array, a sequence of arrays or Pillow images of any sizes, or a
            single image, which gives a batch of one.
        preprocessing: The run's.

    >>> grey = Preprocessing(shape=(8, 8, 1), crop_fraction=1.0, mean=(0.5,), std=(0.25,))
    >>> preprocess([Image.new("RGB", (64, 48)), np.zeros((20, 20), np.uint8)], grey).shape
    (2, 8, 8, 1)
    """
    if preprocessing.takes_features:
        return arrays.as_features(np.asarray(images), "The array", preprocessing.shape[-1])
    view: View = preprocessing.view
    pixel_range = preprocessing.pixel_range
    if isinstance(images, Image.Image):
        return view(eight_bits(as_displayed(images), pixel_range))[None].copy().view(ResizedArray)
    if isinstance(images, ResizedArray) and images.shape[-3:] == view.shape:
        view = View(view.shape)  # which crops nothing
    if hasattr(images, "__array__"):
        array = np.asarray(images)
        is_single = array.ndim == 2 or (array.ndim == 3 and array.shape[-1] <= 4)
        where, deep = "The array of images", pixel_range is not None
        batch = arrays.as_images(array[None] if is_single else array, where, deep)
        return decode_all(ArrayImages(batch).in_eight_bits(pixel_range), view)[0].view(ResizedArray)
    if isinstance(images, str | bytes | os.PathLike):
        raise UserError(f"Expected arrays or Pillow images, not {images!r}. Use load_images.")
    singles = (np.asanyarray(i)[None] if hasattr(i, "__array__") else i for i in images)
    batches = [preprocess(single, preprocessing) for single in singles]
    return np.concatenate([np.empty((0, *view.shape), np.uint8), *batches]).view(ResizedArray)


def _read(
    sources: list[str], tfds_dir: str | None, deep: bool, unreadable: list[str] | None
) -> tuple[StoredImages, list[str]]:
    if not sources:
        raise UserError("No images were given.")
    first = sources[0]
    if len(sources) == 1 and _is_tfds_name(first):
        if first == "digits":
            return _numbered(arrays.read_digits()["test"].stored, first)
        return _numbered(tfds.read_unlabelled(first, tfds_dir), first)
    paths = [folders.existing(source) for source in sources]
    if len(paths) == 1 and (files := npz.npz_files(paths[0])):
        kind = arrays.FeatureRows if npz.holds_features(files) else ArrayImages
        images, file = npz.read_npz_images(files, deep)
        return _numbered(kind(images), str(file))
    names = []
    for path in paths:
        if path.is_dir():
            names += [f"{path}/{name}" for name in folders.image_files(path)]
        elif path.suffix.lower() == ".npz":
            raise UserError(f"{path} can be read only on its own, not with other sources.")
        else:
            names.append(str(path))
    if unreadable is not None:
        problems = in_threads(_problem, names, "Checking images")
        unreadable += filter(None, problems)
        # If none can be read, all are kept, so that reading them raises the reasons.
        names = [name for name, why in zip(names, problems, strict=True) if not why] or names
    return FileImages(Path(), names), names


def _problem(file: str) -> str | None:
    try:
        decode(Path(file), file, at_least=1)
    except UserError as error:
        return str(error)
    return None


def _is_tfds_name(source: str) -> bool:
    """False for a mistyped path, whose first folder exists or which ends in an extension."""
    is_file = source.lower().endswith((".npz", *folders.EXTENSIONS))
    exists = Path(source.partition("/")[0]).exists()
    return bool(tfds.NAME.fullmatch(source)) and not is_file and not exists


def _numbered(stored: StoredImages, source: str) -> tuple[StoredImages, list[str]]:
    return stored, [f"{source}[{row}]" for row in range(len(stored))]
