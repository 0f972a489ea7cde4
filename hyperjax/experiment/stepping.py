"""The training step of a planned run, and the state that it starts from."""

import dataclasses
import functools

import jax
import numpy as np
import optax
from ml_collections import ConfigDict

from hyperjax import parallel, pytrees
from hyperjax.errors import UserError
from hyperjax.experiment.inference import apply_to_pixels, bound_method
from hyperjax.experiment.network import initial_variables, network_of, variable_shapes
from hyperjax.experiment.objective import objective
from hyperjax.experiment.optimizer import learning_rate, optimizer
from hyperjax.experiment.prepare import Plan
from hyperjax.manifolds import hyperbolicity
from hyperjax.training.step import State, Step, Variables, initial_state, make_step

_IMAGES_FOR_DELTA = 5000


def stages(plan: Plan) -> dict[int, Step]:
    """The training step for each size of image, by the step at which that size begins."""
    config = plan.record.config
    dtype = config.model.dtype or ("bfloat16" if parallel.on_accelerator() else "float32")
    step = functools.partial(
        make_step,
        loss=objective(plan.task, network_of(plan.record, dtype)),
        optimizer=_optimizer(plan),
        average_decay=config.train.average_decay,
        watched=lambda gradients: gradients.get("backbone", gradients),
    )
    scales = image_scales(config, plan.steps)
    return {first: step(plan.feed.scaled(scale).batch) for first, scale in scales.items()}


def image_scales(config: ConfigDict, steps: int) -> dict[int, float]:
    """The share of their full side that training images have, by the step at which it begins."""
    firsts = [0, *(round(until * steps) for until, _ in config.train.growth)]
    return dict(zip(firsts, [*(scale for _, scale in config.train.growth), 1.0], strict=True))


def steps_per_dispatch(config: ConfigDict) -> int:
    train = config.train
    wanted = train.steps_per_dispatch or (10 if parallel.on_accelerator() else 1)
    return min(wanted, train.checkpoint_every, train.validate_every)  # or most would be discarded


def first_state(plan: Plan) -> State:
    create = jax.jit(functools.partial(_create, plan))
    return jax.device_get(create(plan.record.config.seed, plan.given))


def state_shapes(plan: Plan) -> State:
    """The same as shapes, which takes no time."""
    return jax.eval_shape(lambda shapes: _state(plan, jax.random.key(0), shapes), plan.shapes)


def _create(plan: Plan, seed: int, given: dict[str, np.ndarray]) -> State:
    weights_key, steps_key = jax.random.split(jax.random.key(seed))
    record = plan.record
    random = initial_variables(network_of(record), record.preprocessing.shape, weights_key)
    return _state(plan, steps_key, pytrees.unflatten(pytrees.flatten(random) | given, random))


def _state(plan: Plan, key: jax.Array, variables: Variables) -> State:
    averaged = plan.record.config.train.average_decay > 0
    return initial_state(key, variables, _optimizer(plan), averaged)


def _optimizer(plan: Plan) -> optax.GradientTransformation:
    config = plan.record.config
    return optimizer(config, learning_rate(config, plan.steps), len(plan.record.class_names))


def with_estimated_curvature(plan: Plan) -> Plan:
    """Take c from the relative δ of the features that training starts with."""
    seed, split = plan.record.config.seed, plan.dataset.train
    extract = bound_method(network_of(plan.record), "features", first_state(plan).variables)
    sample = np.random.default_rng(seed).permutation(len(split.labels))[:_IMAGES_FOR_DELTA]
    features = apply_to_pixels(extract, split.images[sample], "δ of the features")
    delta = hyperbolicity.estimate_relative_delta(features, seed=seed, draws=3).mean
    if not delta > 0:
        raise UserError(f"the features' relative δ is {delta}, which suggests no curvature")
    c = float(hyperbolicity.curvature_from_relative_delta(delta))
    record = dataclasses.replace(plan.record, initial_curvature=c)
    shapes = variable_shapes(network_of(record), record.preprocessing.shape)  # points know their c
    return dataclasses.replace(plan, record=record, shapes=shapes)
