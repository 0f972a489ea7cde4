"""A trained network, loaded from its work directory."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from etils import epath
from jax.tree_util import Partial
from jaxtyping import PyTree
from ml_collections import ConfigDict

from hyperjax import data, files
from hyperjax.errors import UserError
from hyperjax.experiment import registry
from hyperjax.experiment.run.frozen_backbone import FrozenBackbone, split_off
from hyperjax.experiment.run.inference import apply_to_pixels, bound_method
from hyperjax.experiment.run.network import network_of, variable_shapes
from hyperjax.experiment.run.stored_data import listed_data
from hyperjax.experiment.task import Task, task_of
from hyperjax.experiment.workdir.record import Record, read_record
from hyperjax.experiment.workdir.results import caveats, read_results
from hyperjax.models import Network, Outputs
from hyperjax.training import checkpoints
from hyperjax.training.state import Variables


def _everything(outputs: Outputs) -> Outputs:
    return outputs


@dataclasses.dataclass(frozen=True)
class Run:
    """Call it on images for their logits, features and embeddings, in float32 on any platform."""

    workdir: epath.Path
    record: Record
    task: Task
    network: Network
    variables: Variables
    step: int
    frozen: FrozenBackbone | None = None
    remembered: tuple[data.ResizedImages, Outputs] | None = None

    def __call__(self, images: Any, description: str | None = None) -> Outputs:
        """`images` are uint8 arrays or PIL images, of any size, to prepare as in training."""
        if not isinstance(images, data.LazyImages):  # `load_images` has prepared those.
            images = data.preprocess(images, self.preprocessing)
        return self.uncached.on_inputs(images, description)

    def on_inputs(
        self,
        inputs: data.ResizedImages,
        description: str | None = None,
        keep: Callable[[Outputs], PyTree] = _everything,
    ) -> Any:
        """For uint8 images that are scaled and cropped already, as `hyperjax.data` gives them.

        It returns the `Outputs` in NumPy, or whatever `keep` makes of them on the device. The
        features of a frozen backbone come from the cache on disk, and new ones go there.
        """
        if self.remembered and inputs is self.remembered[0]:
            return jax.device_get(keep(self.remembered[1]))
        forward = self.forward
        if self.frozen:
            inputs = self.frozen.features(inputs, description)
            forward = bound_method(self.network, "__call__", split_off(self.variables)[1])
        return apply_to_pixels(Partial(_then, Partial(keep), forward), inputs, description)

    def remembering(self, inputs: data.ResizedImages) -> "Run":
        """The same run with its outputs for these validation images, so that one pass serves."""
        return dataclasses.replace(self, remembered=(inputs, self.on_inputs(inputs, "validation")))

    def standardized(self, features: np.ndarray) -> np.ndarray:
        """The `features` of some outputs, as they are just before clipping."""
        return np.asarray(self.network.apply(self.variables, features, method="standardize"))

    @property
    def uncached(self) -> "Run":
        """The same run, for images whose features are not worth caching."""
        return dataclasses.replace(self, frozen=None)

    @functools.cached_property
    def checksum(self) -> str:
        """The hash that names these weights, in `results.json` and in every evaluation."""
        return checkpoints.checksum(self.variables)

    @property
    def forward(self) -> Partial:
        """A pure function from float images in [0, 1] to outputs, with unscaled gradients."""
        return bound_method(self.network, "__call__", self.variables)

    @property
    def classify(self) -> Partial:
        """A pure function from clipped features to logits."""
        return bound_method(self.network, "classify", self.variables)

    @property
    def config(self) -> ConfigDict:
        return self.record.config

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.record.class_names

    @property
    def preprocessing(self) -> data.Preprocessing:
        return self.record.preprocessing

    @property
    def curvature(self) -> float:
        """The c that training ended with; 0 for a Euclidean network."""
        return float(self.network.bind(self.variables).curvature() or 0)

    @property
    def notes(self) -> list[str]:
        """What a reader of any result of this run must know."""
        if (results := read_results(self.workdir)) is None:
            notes = [f"This run has not finished. Its checkpoint is of step {self.step:,}."]
        else:
            notes = caveats(results)
        changed = [f"The source of {name} has changed since training." for name in _changed(self)]
        return notes + changed

    def dataset(self, source: data.Source | None = None) -> data.Dataset:
        """The run's data, from `source` if it has moved or was in memory."""
        return listed_data(self.workdir, self.record, self.task, source)[0]

    def probe(self) -> list[float]:
        """A few outputs for a fixed image, by which changed code shows that it is equivalent."""
        pixels = np.random.RandomState(0).random_sample((1, *self.preprocessing.shape))
        outputs = jax.jit(lambda forward: forward(np.float32(pixels)))(self.forward)
        return [float(x) for each in jax.tree.leaves(outputs) for x in np.asarray(each)[0, :8]]


def _then(after: Callable, function: Callable, inputs: Any) -> Any:
    return after(function(inputs))


def load(workdir: epath.PathLike, *, trust_code: bool = False) -> Run:
    """The newest checkpoint of a run. Nothing is written, and the training data is not needed.

    A run with a backbone, head or task of its own must import that, which needs `trust_code`.
    """
    workdir = files.absolute(workdir)
    record = read_record(workdir)
    if not trust_code:
        refuse_to_import(workdir, code_to_load(record))
    task = task_of(record.config)
    network = network_of(record, task.has_head)
    template = variable_shapes(network, record.preprocessing.shape)
    step, variables = read_weights(workdir, template)
    frozen = FrozenBackbone.of(record, network, variables)
    run = Run(workdir, record, task, network, variables, step, frozen)
    if changed := _changed(run, but="task"):
        then, now = (read_results(workdir) or {}).get("probe", []), run.probe()
        if len(then) != len(now) or not np.allclose(then, now, rtol=1e-3, atol=1e-4):
            raise UserError(
                f"the source of {', '.join(changed)} has changed since {workdir} was trained, and "
                "is not known to give the same outputs. Restore the version of that time."
            )
    return run


def refuse_to_import(workdir: epath.Path, code: dict[str, str]) -> None:
    """A work directory is data, so what it names is imported only on the user's word."""
    if code:
        raise UserError(
            f"opening {workdir} would import {', '.join(code.values())}. If you trust that code, "
            "pass --trust_code, or in Python trust_code=True."
        )


def read_weights(workdir: epath.Path, template: Variables | None) -> tuple[int, Variables]:
    """The step and the weights to evaluate; without a `template`, flat."""
    # Earlier weights must not pass for a finished run's.
    results = read_results(workdir)
    last = results["steps"] if results else None
    restored = checkpoints.restore(workdir / "checkpoints", {"weights": template}, last)
    if restored is None and results:
        raise UserError(
            f"{workdir} finished at step {last}, but that checkpoint is gone. If an earlier one is "
            "left, the run's train command continues from it."
        )
    if restored is None:
        raise UserError(f"{workdir} has no checkpoint yet")
    step, weights = restored[0], restored[1]["weights"]
    if results and "weights" in results and results["weights"] != checkpoints.checksum(weights):
        raise UserError(f"the checkpoint in {workdir} is not the one that results.json describes")
    return step, weights


def code_to_load(record: Record) -> dict[str, str]:
    """The user's own code that a trained run still needs."""
    return {
        key: name for key, name in registry.own_code(record.config).items() if key != "train.loss"
    }


def _changed(run: Run, but: str | None = None) -> list[str]:
    names = {key: name for key, name in code_to_load(run.record).items() if key != but}
    now = registry.source_hashes(names)
    return [name for key, name in names.items() if now[key] != run.record.hashes.get(key)]
