"""The network that a run's record describes."""

import inspect
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from hyperjax import models
from hyperjax.errors import UserError
from hyperjax.experiment import parts
from hyperjax.experiment.record import Record
from hyperjax.experiment.tasks.task import task_of
from hyperjax.models.calling import MODES
from hyperjax.nn import standard_norm
from hyperjax.training.step import Variables

# The paper's baseline projects embeddings to this share of the ball's radius.
_BASELINE_RADIUS = 1 - 1e-3


def network_of(record: Record, dtype: str = "float32") -> models.Network:
    """`dtype` is the backbone's, if it has a field of that name."""
    config, model, c = record.config, record.config.model, record.initial_curvature
    hyperbolic, has_head = is_hyperbolic(config), task_of(config).has_head
    clip_radius = model.clip_radius
    if clip_radius is None and hyperbolic and c > 0:
        clip_radius = math.atanh(_BASELINE_RADIUS) / math.sqrt(c)
    norm = standard_norm(c if hyperbolic else 0, model.clip_radius) if model.standardize else None
    head_c = c if norm is None else c * norm**2  # The head works in units of that norm.
    return models.Network(
        backbone=backbone_of(config, dtype),
        head=head_of(config, len(record.class_names), head_c) if has_head else None,
        mean=record.preprocessing.mean,
        std=record.preprocessing.std,
        projection_dim=None if "feature_dim" in model_keys(config) else model.feature_dim,
        feature_scale=model.feature_scale,
        c=c if hyperbolic else None,
        learn_curvature=hyperbolic and model.curvature_mode == "learned",
        clip_radius=clip_radius,
        sphere=model.sphere,
        riemannian_gradient=model.riemannian_gradient,
        norm=norm,
        fixed_backbone=model.freeze_backbone or record.preprocessing.takes_features,
    )


def backbone_of(config: ConfigDict, dtype: str = "float32") -> nn.Module:
    settings = {key: config.model[key] for key in model_keys(config)}
    offered = {key: value for key, value in settings.items() if value is not None}
    return _module(_backbone(config), **offered, dtype=jnp.dtype(dtype))


def head_of(config: ConfigDict, num_classes: int, c: float) -> nn.Module:
    # The network clips, for every kind of head alike.
    head = _module(_head(config), num_classes=num_classes, c=c, clip_radius=None)
    inputs = inspect.signature(head.__call__).parameters.keys() - set(MODES)
    if config.model.curvature_mode == "learned" and is_hyperbolic(config) and len(inputs) < 2:
        raise UserError(f"with a learned curvature, {config.model.head} must take (features, c)")
    return head


def model_keys(config: ConfigDict) -> tuple[str, ...]:
    """The keys under `model` that the backbone takes as arguments."""
    return getattr(_backbone(config).factory, "model_keys", ())


def is_hyperbolic(config: ConfigDict) -> bool:
    return _head(config).takes("c")


def initial_variables(network: models.Network, shape: tuple[int, ...], key: jax.Array) -> Variables:
    """For images of this height, width and number of channels."""
    keys = {"params": key, "dropout": key}  # NNX's dropout wants its key even now
    return {"params": {}} | dict(network.init(keys, jnp.zeros((1, *shape))))


def variable_shapes(network: models.Network, shape: tuple[int, ...]) -> Variables:
    return jax.eval_shape(lambda: initial_variables(network, shape, jax.random.key(0)))


def _backbone(config: ConfigDict) -> parts.Part:
    return parts.configured(config, "model.backbone", models.BACKBONES)


def _head(config: ConfigDict) -> parts.Part:
    return parts.configured(config, "model.head", models.HEADS)


def _module(part: parts.Part, **offered: Any) -> nn.Module:
    if not isinstance(module := part.make(**offered), nn.Module):
        raise UserError(f"{part.name} must be a Flax module, or a function that returns one")
    called_with = inspect.signature(module.__call__).parameters.keys()
    if fields := [name for name in MODES if part.takes(name) and name not in called_with]:
        raise UserError(f"{part.name} must take {fields[0]} when it is called, and not as a field")
    return module
