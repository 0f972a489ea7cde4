"""A trained network, loaded from its work directory."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from etils import epath
from jax.tree_util import Partial
from ml_collections import ConfigDict

from hyperjax import data, files, parallel
from hyperjax.config import override
from hyperjax.errors import UserError
from hyperjax.experiment import build
from hyperjax.experiment.workdir import Record, read_record, read_results
from hyperjax.models import Network, Outputs
from hyperjax.training import checkpoints
from hyperjax.training.step import Variables


@dataclasses.dataclass(frozen=True)
class Run:
    """Call it on images for their logits, features and embeddings, in float32 on any platform."""

    workdir: epath.Path
    record: Record
    network: Network
    variables: Variables
    step: int

    def __call__(self, images: Any, description: str | None = None) -> Outputs:
        """`images` are uint8 arrays or PIL images, of any size, to prepare as in training."""
        if not isinstance(images, data.LazyImages):  # which `load_images` has prepared
            images = data.preprocess(images, self.preprocessing)
        return self.on_inputs(images, description)

    def on_inputs(self, inputs: data.Images, description: str | None = None) -> Outputs:
        """For uint8 images that are scaled and cropped already, as `hyperjax.data` gives them."""
        return apply_to_pixels(self.forward, inputs, description)

    @functools.cached_property
    def checksum(self) -> str:
        """Names these weights, in `results.json` and in every evaluation."""
        return checkpoints.checksum(self.variables)

    @property
    def forward(self) -> Partial:
        """A pure function of float images in [0, 1], with true gradients."""
        return Partial(self.network.apply, self.variables)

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
    def is_fewshot(self) -> bool:
        return self.config.task == "fewshot"

    @property
    def curvature(self) -> float:
        """The c that training ended with; 0 for the linear head."""
        return float(self.network.bind(self.variables).curvature())

    def dataset(self, path: str | None = None) -> data.Dataset:
        """The run's data, from `path` if it has moved."""
        config = override(self.config, {"data.path": path} if path else {})
        return build.dataset(config, self.record.earlier)


def load(workdir: epath.PathLike) -> Run:
    """The newest checkpoint of a run. Nothing is written, and the training data is not needed."""
    workdir = files.absolute(workdir)
    record = read_record(workdir)
    network = network_of(record)
    template = jax.eval_shape(lambda: initial_variables(network, record, jax.random.key(0)))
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
    run = Run(workdir, record, network, restored[1]["weights"], restored[0])
    if results and results.get("weights", run.checksum) != run.checksum:
        raise UserError(f"the checkpoint in {workdir} is not the one that results.json describes")
    return run


def network_of(record: Record, dtype: str = "float32") -> Network:
    classes, c = len(record.class_names), record.initial_curvature
    return build.network(record.config, record.preprocessing, classes, c, dtype)


def initial_variables(network: Network, record: Record, key: jax.Array) -> Variables:
    return dict(network.init(key, jnp.zeros((1, *record.preprocessing.shape))))


def bound_method(network: Network, method: str, variables: Variables) -> Partial:
    """One of the network's methods, with `variables` as arguments rather than constants."""
    return Partial(functools.partial(network.apply, method=method), variables)


def apply_to_pixels(forward: Partial, images: Any, description: str | None = None) -> Any:
    """Apply a function of float images to uint8 ones, in batches, on every device."""
    batch_size = images_per_device(*images.shape[1:3]) * jax.device_count()
    function = parallel.compile_with(Partial(_on_pixels, forward))
    return parallel.map_batches(function, images, batch_size, description)


def images_per_device(height: int, width: int) -> int:
    """In a batch of evaluation."""
    pixels = 2**22 if parallel.on_accelerator() else 2**17
    return max(pixels // (height * width), 8)


def _on_pixels(forward: Callable, pixels: jax.Array) -> Any:
    return forward(pixels / 255)
