"""Sets of outliers, for the evaluators that measure or draw them."""

import dataclasses
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from hyperjax import data
from hyperjax.experiment.evaluators.context import Context
from hyperjax.experiment.evaluators.evaluator import Evaluator, list_option
from hyperjax.hashing import digest
from hyperjax.report.tables import printable


class Outliers(NamedTuple):
    images: data.ResizedImages
    inverted: bool = False

    def take(self, rows: np.ndarray) -> np.ndarray:
        return 255 - self.images[rows] if self.inverted else self.images[rows]

    def content_hash(self) -> str:
        if isinstance(self.images, data.LazyImages):
            return digest(self.images.stored.checksums)
        return digest(self.images)


@dataclasses.dataclass(frozen=True)
class WithOutliers(Evaluator):
    ood: Sequence[str] = list_option(
        "Outliers: TFDS names, .npz files or folders. By default, noise."
    )
    ood_cropped: Sequence[str] = list_option("Outliers to crop, not shrink, as for LSUN-Crop.")
    ood_inverted: Sequence[str] = list_option("Outliers in negative, as for Omniglot beside MNIST.")

    def depends_on(self, context: Context) -> dict[str, Any]:
        sets = {name: each.content_hash() for name, each in self.outliers(context).items()}
        return {"seed": context.seed, "outliers": sets}

    def outliers(self, context: Context) -> dict[str, Outliers]:
        """Each set by its file name, or by its whole path if two have the same name."""
        outliers, run = {}, context.run
        sources = {"": self.ood, "cropped": self.ood_cropped, "inverted": self.ood_inverted}
        for change, paths in sources.items():
            paths = [paths] if isinstance(paths, str) else paths
            short = [PurePath(path).name for path in paths]
            for path, name in zip(paths, short, strict=True):
                if (key := (path, change == "cropped")) not in context.loaded:
                    context.loaded[key], _ = data.load_images(
                        path, run.preprocessing, tfds_dir=run.config.data.tfds_dir, crop=key[1]
                    )
                name = printable(name if name and short.count(name) == 1 else str(path))
                name += f" ({change})" if change else ""
                outliers[name] = Outliers(context.loaded[key], inverted=change == "inverted")
        return outliers
