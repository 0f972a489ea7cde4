"""A run under evaluation: its settings, and what its tasks share, each loaded once."""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from hyperjax import data
from hyperjax.errors import UserError
from hyperjax.evaluation import CIFAR_BUDGET, MNIST_BUDGET, Budget
from hyperjax.evaluation.tables import printable
from hyperjax.experiment.run import Run
from hyperjax.experiment.scored import ScoredData, scored_data
from hyperjax.experiment.workdir import read_results
from hyperjax.hashing import digest


@dataclasses.dataclass(frozen=True)
class Settings:
    """What to evaluate: `eval.py`'s flags, by the same names. None is the run's or the paper's."""

    tasks: Sequence[str] | None = None
    data: str | None = None
    seed: int = 0
    ood: Sequence[str] = ()
    ood_cropped: Sequence[str] = ()
    ood_inverted: Sequence[str] = ()
    attack_images: int | None = 1000  # None: the whole test set
    epsilons: Sequence[float] | None = None
    pgd_steps: int | None = None
    margin_steps: int | None = None
    restarts: int | None = None
    square_queries: int | None = None
    way: int | None = None
    shot: int | None = None
    queries: int | None = None
    episodes: int | None = None

    def __post_init__(self) -> None:
        for name in ("tasks", "ood", "ood_cropped", "ood_inverted"):
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, [value])
        if self.attack_images is not None and self.attack_images < 1:
            raise UserError(f"attack_images must be 1 or more, not {self.attack_images}.")
        if self.seed < 0:
            raise UserError(f"The seed must be 0 or more, not {self.seed}.")


class Outliers(NamedTuple):
    images: data.Images
    inverted: bool = False

    def take(self, rows: np.ndarray) -> np.ndarray:
        return 255 - self.images[rows] if self.inverted else self.images[rows]

    def fingerprint(self) -> str:
        if isinstance(self.images, data.LazyImages):
            return digest(self.images.pictures.checksums)
        return digest(self.images)


@dataclasses.dataclass
class Subject:
    run: Run
    settings: Settings

    @cached_property
    def scored(self) -> ScoredData:
        return scored_data(self.run, self.settings.data)

    @property
    def test(self) -> data.Split:
        return self.scored.split

    @cached_property
    def outputs(self) -> Any:
        """The run's `Outputs` on the test images, in NumPy."""
        return self.run.on_inputs(self.test.images, "Test images")

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What every result depends on."""
        run = self.run
        return {
            "step": run.step,
            "finished": read_results(run.workdir) is not None,
            "weights": run.checksum,
            "run": digest(run.record.digest(), run.class_names, run.preprocessing),
            "data": self.scored.source,
        }

    @property
    def notes(self) -> list[str]:
        """What a reader of any result must know."""
        unfinished = f"This run has not finished. Its checkpoint is of step {self.run.step:,}."
        return [unfinished] * (not self.identity["finished"]) + self.scored.notes

    @cached_property
    def outliers(self) -> dict[str, Outliers]:
        """By the last part of their paths, or the whole if two would have the same name."""
        settings = self.settings
        sources = {"": settings.ood, "cropped": settings.ood_cropped}
        sources["inverted"] = settings.ood_inverted
        outliers = {}
        for change, paths in sources.items():
            short = [PurePath(path).name for path in paths]
            for path, name in zip(paths, short, strict=True):
                images, _ = data.load_images(
                    path,
                    self.run.preprocessing,
                    tfds_dir=self.run.config.data.tfds_dir,
                    crop=change == "cropped",
                )
                name = printable(name if name and short.count(name) == 1 else str(path))
                name += f" ({change})" if change else ""
                outliers[name] = Outliers(images, inverted=change == "inverted")
        return outliers

    @cached_property
    def budget(self) -> Budget:
        """The paper's MNIST settings for greyscale images, and its CIFAR ones for colour."""
        settings = self.settings
        chosen: dict[str, Any] = {
            "epsilons": settings.epsilons,
            "steps": settings.pgd_steps,
            "margin_steps": settings.margin_steps,
            "restarts": settings.restarts,
            "queries": settings.square_queries,
        }
        paper = MNIST_BUDGET if self.run.preprocessing.shape[-1] == 1 else CIFAR_BUDGET
        return dataclasses.replace(paper, **{k: v for k, v in chosen.items() if v is not None})

    def sample(self, available: int, count: int | None) -> np.ndarray:
        """Seeded indices. A test set may be sorted by class, so its first rows would not do."""
        return np.random.default_rng(self.settings.seed).permutation(available)[:count]
