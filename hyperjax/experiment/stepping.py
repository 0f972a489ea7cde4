"""The training step of a planned run, and the state that it starts from."""

import functools
from collections.abc import Callable

import jax
import optax
from ml_collections import ConfigDict

from hyperjax import data, parallel, pytrees
from hyperjax.experiment.frozen import Frozen, split_off
from hyperjax.experiment.network import initial_variables, network_of
from hyperjax.experiment.objective import objective
from hyperjax.experiment.optimizer import optimizer
from hyperjax.experiment.prepare import Plan
from hyperjax.training.step import State, Step, Variables, initial_state, make_step


def stages(
    plan: Plan, frozen: Frozen | None = None, may_stop: Callable[[], None] = lambda: None
) -> tuple[data.Feed, dict[int, Step]]:
    """The feed, and the training step for each size of image by the step at which it begins."""
    config, feed, augmentation = plan.record.config, plan.feed, plan.task.augmentation
    dtype = config.model.dtype or ("bfloat16" if parallel.on_accelerator() else "float32")
    network, scales = network_of(plan.record, dtype), image_scales(config, plan.steps)
    feeds = {first: feed.scaled(scale) for first, scale in scales.items()}
    if frozen and augmentation.only_flips and len(feeds) == 1:
        features = frozen.as_features(plan.dataset.train, augmentation.flip, may_stop)
        feeds = {0: plan.task.feed(features)}
    elif frozen:
        feeds = {first: frozen.within(feed, network) for first, feed in feeds.items()}
    step = functools.partial(
        make_step,
        loss=objective(plan.task, network, len(plan.dataset.train.labels)),
        optimizer=_optimizer(plan),
        average_decay=config.train.average_decay,
        watched=lambda gradients: gradients.get("backbone", gradients),
    )
    return feeds[0], {first: step(feed.batch) for first, feed in feeds.items()}


def image_scales(config: ConfigDict, steps: int) -> dict[int, float]:
    """The share of their full side that training images have, by the step at which it begins."""
    firsts = [0, *(round(until * steps) for until, _ in config.train.growth)]
    return dict(zip(firsts, [*(scale for _, scale in config.train.growth), 1.0], strict=True))


def steps_per_dispatch(config: ConfigDict) -> int:
    train = config.train
    wanted = train.steps_per_dispatch or (10 if parallel.on_accelerator() else 1)
    return min(wanted, train.checkpoint_every, train.validate_every)  # or most would be discarded


def first_variables(plan: Plan) -> Variables:
    @jax.jit
    def draw(seed: int) -> dict[str, jax.Array]:
        key, shape = jax.random.split(jax.random.key(seed))[0], plan.record.preprocessing.shape
        flat = pytrees.flatten(initial_variables(network_of(plan.record), shape, key))
        return {name: leaf for name, leaf in flat.items() if name not in plan.given}

    is_whole = pytrees.flatten(plan.shapes).keys() <= plan.given.keys()
    random = {} if is_whole else jax.device_get(draw(plan.record.config.seed))
    return pytrees.unflatten(random | plan.given, plan.shapes)


def first_state(plan: Plan, variables: Variables) -> State:
    """A frozen backbone is no part of it."""
    create = jax.jit(functools.partial(_state, plan))
    return jax.device_get(create(plan.record.config.seed, variables))


def state_shapes(plan: Plan) -> State:
    """The same as shapes, which takes no time."""
    return jax.eval_shape(functools.partial(_state, plan), 0, plan.shapes)


def _state(plan: Plan, seed: int, variables: Variables) -> State:
    config, key = plan.record.config, jax.random.split(jax.random.key(seed))[1]
    trained = split_off(variables)[1] if config.model.freeze_backbone else variables
    return initial_state(key, trained, _optimizer(plan), config.train.average_decay > 0)


def _optimizer(plan: Plan) -> optax.GradientTransformation:
    return optimizer(plan.record.config, plan.groups, plan.steps)
