"""What evaluators share: the run, its test images and its outputs on them, each loaded once."""

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np

from hyperjax import data
from hyperjax.data.sources.splits import listed
from hyperjax.experiment import registry
from hyperjax.experiment.run.run import Run, code_to_load
from hyperjax.experiment.run.scored_data import ScoredData, scored_data
from hyperjax.experiment.workdir.results import read_results
from hyperjax.hashing import digest
from hyperjax.sampling import sample_rows


@dataclasses.dataclass
class Context:
    run: Run
    source: data.Source | None = None  # of the test images, if not the run's own
    seed: int = 0
    loaded: dict[Any, Any] = dataclasses.field(default_factory=dict)  # what several evaluators load

    @cached_property
    def scored(self) -> ScoredData:
        return scored_data(self.run, self.source)

    @property
    def test(self) -> data.Split:
        return self.scored.split

    @cached_property
    def outputs(self) -> Any:
        """The run's `Outputs` on the test images, in NumPy."""
        return self.run.on_inputs(self.test.images, "Test images")

    @property
    def has_logits(self) -> bool:
        return self.run.network.head is not None

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What every result depends on."""
        run = self.run
        code = registry.source_hashes(code_to_load(run.record))
        return {
            "step": run.step,
            "finished": read_results(run.workdir) is not None,
            "weights": run.checksum,
            "run": digest(run.record.digest(), run.class_names, run.preprocessing, code),
            "data": self.scored.hash,
        }

    @cached_property
    def notes(self) -> list[str]:
        """What a reader of any result must know."""
        notes = list(dict.fromkeys(self.run.notes + self.scored.notes))
        if self.has_logits and (absent := self.test.absent_classes):
            notes.append(f"There is no test image of the classes {listed(absent)}.")
        return notes

    def sample(self, available: int, count: int | None) -> np.ndarray:
        """Random rows. A test set may be sorted by class, so its first rows would not do."""
        return sample_rows(available, count, self.seed)
