"""What a training step minimises: the task's loss on the network's outputs, and penalties."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from hyperjax import data
from hyperjax.errors import UserError
from hyperjax.experiment.tasks.task import Task
from hyperjax.models import Network, Training, calling
from hyperjax.parallel import AXIS
from hyperjax.training.step import Loss, Metrics, Variables


def objective(task: Task, network: Network, training_images: int) -> Loss:
    def loss(variables: Variables, batch: data.Batch) -> tuple[Array, tuple[Variables, Metrics]]:
        training = Training(batch.keys, batch.mask, AXIS)
        (outputs, norms), updated = network.apply(
            variables,
            batch.images,
            training,
            rngs=calling.rngs(training),
            mutable="batch_stats",
            method="with_norms",
        )
        bound: Any = network.bind(variables)
        c = bound.curvature()
        if not task.by_example:  # every device takes the loss of the whole batch, less its padding
            own = outputs, norms, batch._replace(mask=None)
            whole = jax.lax.all_gather(own, AXIS, tiled=True)
            outputs, norms, batch = jax.tree.map(lambda x: x[: task.images_per_step], whole)
        value, metrics = dataclasses.replace(task, with_gain=bound.with_gain).loss(
            outputs, batch, c
        )
        if shapes := {
            name: x.shape for name, x in _arrays(loss=value, **metrics).items() if x.ndim
        }:
            raise UserError(f"a loss and its metrics must be single numbers, not of shape {shapes}")
        if penalty := task.config.train.radius_penalty:
            value += penalty * jnp.sum(outputs.embeddings**2, axis=-1).mean()
        value += task.config.train.head_penalty * bound.squared_weights() / training_images
        return value, (dict(updated), _arrays(**metrics | _geometry(network, norms, c)))

    return loss


def _arrays(**values: Any) -> Metrics:
    return {name: jnp.asarray(value, jnp.float32) for name, value in values.items()}


def _geometry(network: Network, norms: Array, c: Any) -> Metrics:
    # From the features' norms, since expmap0 puts v at distance 2|v| exactly.
    limit = jnp.inf if network.clip_radius is None else network.clip_radius
    radii = jnp.full_like(norms, limit) if network.sphere else jnp.minimum(norms, limit)
    metrics = {"radius": radii.mean() * (1 if c is None else 2), "clipped": jnp.mean(norms > limit)}
    return metrics | ({"curvature": c} if network.learn_curvature else {})
