"""One training step on one device: the targets, the loss, the gradient and the update."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree
from ml_collections import ConfigDict

from hyperjax.data import Batch, Feed, Taxonomy
from hyperjax.errors import UserError
from hyperjax.experiment.registry import Component
from hyperjax.models import Network, Outputs, Training, calling
from hyperjax.parallel import AXIS
from hyperjax.training.state import Metrics, State, Step, Variables

#: The ball's c in this step, or None in a Euclidean network.
Curvature = Float[Array, ""] | float | None
Scores = Float[Array, "batch classes"]
_UNPLANNED: Any = None


@dataclasses.dataclass(frozen=True)
class TrainStep:
    """Every `Task` is one of these, and may override any method. They read from top to bottom.

    The fields after `config` are set when a run is planned, and are None in a loaded run.

    Attributes:
        criterion: The function that `train.loss` names.
        network: The network in the precision of training.
        taxonomy: The tree over the training classes, if there is one.
        class_counts: How many training images have each label.
        with_gain: Within `loss`, the network's `with_gain`, for a task that makes its own logits.
    """

    config: ConfigDict
    _: dataclasses.KW_ONLY
    criterion: Component = _UNPLANNED
    network: Network = _UNPLANNED
    optimizer: optax.GradientTransformation = _UNPLANNED
    taxonomy: Taxonomy | None = _UNPLANNED
    class_counts: np.ndarray = _UNPLANNED
    with_gain: Callable[..., Array] = _UNPLANNED

    def step_on(self, feed: Feed) -> Step:
        """The step for the loop. Its batch depends on the seed and the step's number alone."""

        def step(state: State, resident: PyTree, inputs: PyTree) -> tuple[State, Metrics]:
            key = jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step)
            return self.update(state, feed.batch(resident, inputs, key))

        return step

    def update(self, state: State, batch: Batch) -> tuple[State, Metrics]:
        """Step the optimiser, and move the weights' moving average if the run keeps one."""
        params = state.variables["params"]
        gradients, statistics, metrics = self.gradients(params, state, batch)
        metrics["gradient_norm"] = optax.tree.norm(gradients.get("backbone", gradients))
        updates, optimizer_state = self.optimizer.update(gradients, state.optimizer, params)
        variables = state.variables | statistics | {"params": optax.apply_updates(params, updates)}
        if (average := state.average) is not None:
            # The decay is small at first, so that the random initial weights are soon forgotten.
            decay = jnp.minimum(self.config.train.average_decay, state.step / (state.step + 10))
            average = optax.incremental_update(variables, average, 1 - decay)
        return State(state.step + 1, state.key, variables, optimizer_state, average), metrics

    def gradients(
        self, params: PyTree, state: State, batch: Batch
    ) -> tuple[PyTree, Variables, Metrics]:
        """The mean gradient over all devices, the new batch statistics, and the numbers to log."""
        gradients, (statistics, metrics) = jax.grad(self.objective, has_aux=True)(
            params, state, batch
        )
        gradients, metrics = jax.lax.pmean((gradients, metrics), AXIS)
        return gradients, statistics, metrics

    def objective(
        self, params: PyTree, state: State, batch: Batch
    ) -> tuple[Array, tuple[Variables, Metrics]]:
        """The loss of the network's outputs, with the penalties that the config adds."""
        train, variables = self.config.train, state.variables | {"params": params}
        training = Training(batch.keys, batch.mask, AXIS)
        (outputs, norms), statistics = self.network.apply(
            variables,
            batch.images,
            training,
            rngs=calling.rngs(training),
            mutable="batch_stats",
            method="with_norms",
        )
        if outputs.logits is not None:
            batch = batch._replace(targets=self.targets(state, batch, outputs.logits))
        if not self.by_example:  # Every device takes the loss of the whole batch, less its padding.
            whole = jax.lax.all_gather(
                (outputs, norms, batch._replace(mask=None)), AXIS, tiled=True
            )
            outputs, norms, batch = jax.tree.map(lambda x: x[: self.images_per_step], whole)
        bound: Any = self.network.bind(variables)
        c = bound.curvature()
        loss, metrics = dataclasses.replace(self, with_gain=bound.with_gain).loss(outputs, batch, c)
        metrics = _scalars(loss=loss, **metrics | _geometry(self.network, norms, c))
        if train.radius_penalty:
            loss += train.radius_penalty * jnp.sum(outputs.embeddings**2, axis=-1).mean()
        loss += train.head_penalty * bound.squared_weights() / self.training_images
        return loss, (dict(statistics), metrics | {"loss": loss})

    def targets(self, state: State, batch: Batch, logits: Scores) -> Scores:
        """The probabilities that the head is to give this device's images."""

        def of(labels: Array) -> Scores:
            if not (self.taxonomy and self.taxonomy.coarse):
                return jax.nn.one_hot(labels, logits.shape[-1])
            # The label of an inner node is divided among its classes as the network now believes.
            # Cross-entropy then has the gradient of -log P(one of those classes).
            possible = jnp.asarray(self.taxonomy.covers)[labels]
            return jax.nn.softmax(jax.lax.stop_gradient(logits), where=possible)

        targets = of(batch.labels)
        if batch.patches is None:
            return targets
        patch_labels, areas = batch.patches
        return targets + areas[:, None] * (of(patch_labels) - targets)

    def loss(self, outputs: Outputs, batch: Batch, c: Curvature) -> tuple[Array, Metrics]:
        """The config's `train.loss` on the smoothed targets, and further numbers to log."""
        if outputs.logits is None or batch.targets is None:
            raise UserError(f"the task {self.config.task} has no head, so it needs a method loss")
        smoothed = optax.smooth_labels(batch.targets, self.config.train.label_smoothing)
        if self.config.train.class_weight:  # Each class gets an equal part of the total weight.
            counts = self.class_counts[: smoothed.shape[-1]]
            smoothed *= (counts.mean() / counts).astype(np.float32)[None]
        result = self.criterion.make(outputs, smoothed, c=c, taxonomy=self.taxonomy)
        loss, metrics = result if isinstance(result, tuple) else (result, {})
        accuracy = jnp.mean(outputs.logits.argmax(-1) == batch.targets.argmax(-1))
        return loss, {"accuracy": accuracy, **metrics}

    @property
    def by_example(self) -> bool:
        """Whether `loss` is a mean over images, so that a device needs only its own."""
        is_unchanged = type(self).loss is TrainStep.loss
        return is_unchanged and getattr(self.criterion.factory, "by_example", False)

    @property
    def training_images(self) -> int:
        return int(self.class_counts.sum())

    @property
    def images_per_step(self) -> int:
        return self.config.train.batch_size


def _scalars(**values: Any) -> Metrics:
    arrays = {name: jnp.asarray(value, jnp.float32) for name, value in values.items()}
    if shapes := {name: array.shape for name, array in arrays.items() if array.ndim}:
        raise UserError(f"a loss and its metrics must be single numbers, not of shape {shapes}")
    return arrays


def _geometry(network: Network, norms: Array, c: Any) -> Metrics:
    # The radius follows from the features' norms, since expmap0 puts v at distance 2|v| exactly.
    limit = jnp.inf if network.clip_radius is None else network.clip_radius
    radii = jnp.full_like(norms, limit) if network.sphere else jnp.minimum(norms, limit)
    metrics = {"radius": radii.mean() * (1 if c is None else 2), "clipped": jnp.mean(norms > limit)}
    return metrics | ({"curvature": c} if network.learn_curvature else {})
