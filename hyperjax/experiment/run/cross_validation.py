"""Cross-validation of a head on fixed features, so that every training image is also held out."""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from hyperjax import data
from hyperjax.data import order
from hyperjax.experiment.run.frozen_backbone import split_off
from hyperjax.experiment.run.network import initial_variables
from hyperjax.experiment.run.run import Run
from hyperjax.experiment.task import Task
from hyperjax.parallel import AXIS
from hyperjax.sampling import sample_rows
from hyperjax.training.state import State, Variables

FOLDS = 5
# A larger or longer run would take more than seconds, and can spare validation images instead.
MOST_IMAGES, MOST_EXAMPLES = 10_000, 500_000


def is_possible(run: Run) -> bool:
    """A warm start cannot, since its first weights may have seen the images."""
    task, count = run.task, run.task.training_images
    is_plain = task.has_head and type(task).feed is Task.feed and not run.config.model.init_from
    is_small = (
        count <= MOST_IMAGES and task.total_steps(count) * task.images_per_step <= MOST_EXAMPLES
    )
    return run.network.fixed_backbone and is_plain and is_small


def folds(run: Run, train: data.Split) -> Iterator[tuple[Run, Bool[np.ndarray, " n"]]]:
    """For each fold, the run as it would be without that fold's images, and which those are."""
    fold_of, seed = _assign(train, len(run.class_names), run.config.seed), run.config.seed
    held_out = [fold_of == fold for fold in np.unique(fold_of[fold_of >= 0])]
    if run.frozen:
        train = run.frozen.as_features(train, run.task.augmentation.flip, lambda: None)
    shape = run.task.total_steps(len(fold_of)), run.task.images_per_step
    fit = jax.jit(lambda *arguments: _fit(run, *arguments))
    for is_held in held_out:
        kept = np.flatnonzero(~is_held)
        rows = kept[order.examples_at(np.arange(np.prod(shape)), len(kept), seed)].reshape(shape)
        rest = jax.device_get(fit(split_off(run.variables)[1], train.images, train.labels, rows))
        variables = run.frozen.joined(rest) if run.frozen else rest
        yield dataclasses.replace(run, variables=variables, remembered=None), is_held


def _assign(train: data.Split, classes: int, seed: int) -> Int[np.ndarray, " n"]:
    """Each image's fold, or -1 if its label is not a class or its group is its class's only one."""
    _, firsts, group_of = np.unique(train.groups, return_index=True, return_inverse=True)
    labels, shuffled = train.labels[firsts], sample_rows(len(firsts), None, seed)
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    fold_of = np.where(np.bincount(labels)[labels] > 1, np.argsort(by_class) % FOLDS, -1)
    return np.where(train.labels < classes, fold_of[group_of], -1)


def _fit(run: Run, trained: Variables, features: Array, labels: Array, rows: Array) -> Variables:
    """The run's training on one device, from new parameters, with a row of `rows` for each step."""
    key, task = jax.random.key(run.config.seed), run.task
    first = split_off(initial_variables(run.network, run.preprocessing.shape, key))[1]
    variables = trained | {"params": first["params"]}  # The features' statistics use no labels.

    def step(state: State, indices: Array) -> tuple[State, None]:
        step_key = jax.random.fold_in(key, state.step)
        views = jax.random.randint(step_key, indices.shape, 0, features.shape[1])
        keys = jax.random.split(step_key, len(indices))
        batch = data.Batch(features[indices, views, 0], labels[indices], keys)
        return task.update(state, batch)[0], None

    state = State.first(key, variables, task.optimizer, run.config.train.average_decay > 0)
    train = jax.vmap(lambda: jax.lax.scan(step, state, rows)[0], axis_name=AXIS, axis_size=1)
    return jax.tree.map(lambda x: x[0], train().weights)
