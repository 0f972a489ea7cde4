"""The optimiser that a config describes, with one of its own for each kind of parameter."""

import functools
from collections.abc import Mapping

import jax
import optax
from jaxtyping import PyTree
from ml_collections import ConfigDict

from hyperjax.optim import OnBall, muon, riemannian_adam, riemannian_sgd
from hyperjax.training import schedules


def learning_rate(config: ConfigDict, steps: int) -> optax.Schedule:
    train = config.train
    return schedules.schedule(
        train.schedule,
        train.learning_rate,
        steps,
        warmup=train.warmup,
        decay_every=train.decay_every,
        decay_factor=train.decay_factor,
    )


def optimizer(
    config: ConfigDict, rate: optax.Schedule, num_classes: int
) -> optax.GradientTransformation:
    train = config.train
    sgd = functools.partial(riemannian_sgd, momentum=train.momentum, nesterov=train.nesterov)
    kind = riemannian_adam if train.optimizer == "adam" else sgd

    def at(scale: float, decay: float) -> optax.GradientTransformation:
        return kind(schedules.scaled(rate, scale), weight_decay=train.weight_decay * decay)

    head = min(num_classes / (train.tuned_classes or num_classes), 1)
    # The groups name the optimiser's state in a checkpoint, so each is there only if it differs.
    groups = {
        "rest": at(head, 1 / head),
        "backbone": at(train.backbone_rate_scale, train.decay_backbone),
    }
    if train.ball_rate_scale != 1:
        groups["ball"] = at(head * train.ball_rate_scale, 1 / head)
    if config.model.freeze_backbone:
        groups["backbone"] = optax.set_to_zero()
    if train.optimizer == "muon":
        scale = train.muon_learning_rate / train.learning_rate
        groups["filters"] = muon(schedules.scaled(rate, scale), train.muon_momentum)
    return by_group(groups)


def by_group(
    optimizers: Mapping[str, optax.GradientTransformation],
) -> optax.GradientTransformation:
    """Give each parameter to the optimiser of the narrowest group that it is in.

    "backbone" and "rest" are required. "filters" takes the backbone's convolution kernels and the
    projection's matrix, and "ball" takes the head's points on the ball.
    """

    def group(path: tuple, node: PyTree) -> str:
        is_filter = (path[0].key, getattr(node, "ndim", 0)) in (("backbone", 4), ("projection", 2))
        if is_filter and path[-1] == jax.tree_util.DictKey("kernel") and "filters" in optimizers:
            return "filters"
        if path[0].key == "backbone":
            return "backbone"
        return "ball" if isinstance(node, OnBall) and "ball" in optimizers else "rest"

    return optax.partition(
        dict(optimizers),
        lambda params: jax.tree.map_with_path(
            group, params, is_leaf=lambda node: isinstance(node, OnBall)
        ),
    )
