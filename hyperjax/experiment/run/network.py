"""The network that a run's record describes."""

import inspect
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from hyperjax import models, parallel
from hyperjax.errors import UserError
from hyperjax.experiment import registry
from hyperjax.experiment.registry import Component
from hyperjax.experiment.workdir.record import Record
from hyperjax.models.calling import MODES
from hyperjax.nn import standard_norm
from hyperjax.training.state import Variables

# The paper's baseline projects embeddings to this fraction of the ball's radius.
_BASELINE_RADIUS = 1 - 1e-3


def network_of(record: Record, has_head: bool) -> models.Network:
    config, model, c = record.config, record.config.model, record.initial_curvature
    backbone, head = (registry.configured(config, key) for key in ("model.backbone", "model.head"))
    hyperbolic = head.takes("c")
    clip_radius = model.clip_radius
    if clip_radius is None and hyperbolic and c > 0:
        clip_radius = math.atanh(_BASELINE_RADIUS) / math.sqrt(c)
    norm = standard_norm(c if hyperbolic else 0, model.clip_radius) if model.standardize else None
    head_c = c if norm is None else c * norm**2  # The head works in units of that norm.
    return models.Network(
        backbone=backbone_of(config, backbone),
        head=head_of(config, head, len(record.class_names), head_c) if has_head else None,
        mean=record.preprocessing.mean,
        std=record.preprocessing.std,
        projection_dim=None if "feature_dim" in model_keys(backbone) else model.feature_dim,
        feature_scale=model.feature_scale,
        c=c if hyperbolic else None,
        learn_curvature=hyperbolic and model.curvature_mode == "learned",
        clip_radius=clip_radius,
        sphere=model.sphere,
        riemannian_gradient=model.riemannian_gradient,
        norm=norm,
        fixed_backbone=model.freeze_backbone or record.preprocessing.takes_features,
    )


def for_training(network: models.Network, config: ConfigDict) -> models.Network:
    """The network with its backbone in the precision of training, if that has a field `dtype`."""
    dtype = config.model.dtype or ("bfloat16" if parallel.on_accelerator() else "float32")
    if dtype == "float32":
        return network
    backbone = backbone_of(config, registry.configured(config, "model.backbone"), dtype)
    return network.clone(backbone=backbone)


def backbone_of(config: ConfigDict, backbone: Component, dtype: str = "float32") -> nn.Module:
    offered = {k: config.model[k] for k in model_keys(backbone) if config.model[k] is not None}
    return _module(backbone, **offered, dtype=jnp.dtype(dtype))


def head_of(config: ConfigDict, head: Component, num_classes: int, c: float) -> nn.Module:
    # The head does not clip, since the network does that for every kind of head alike.
    module = _module(head, num_classes=num_classes, c=c, clip_radius=None)
    inputs = inspect.signature(module.__call__).parameters.keys() - set(MODES)
    if config.model.curvature_mode == "learned" and head.takes("c") and len(inputs) < 2:
        raise UserError(f"with a learned curvature, {head.name} must take (features, c)")
    return module


def model_keys(backbone: Component) -> tuple[str, ...]:
    """The keys under `model` that the backbone takes as arguments."""
    return getattr(backbone.factory, "model_keys", ())


def initial_variables(network: models.Network, shape: tuple[int, ...], key: jax.Array) -> Variables:
    """Random variables, for images of this height, width and number of channels."""
    keys = {"params": key, "dropout": key}  # NNX's dropout needs a key even to initialise.
    return {"params": {}} | dict(network.init(keys, jnp.zeros((1, *shape))))


def variable_shapes(network: models.Network, shape: tuple[int, ...]) -> Variables:
    return jax.eval_shape(lambda: initial_variables(network, shape, jax.random.key(0)))


def _module(component: Component, **offered: Any) -> nn.Module:
    if not isinstance(module := component.make(**offered), nn.Module):
        raise UserError(f"{component.name} must be a Flax module, or a function that returns one")
    called_with = inspect.signature(module.__call__).parameters.keys()
    if fields := [name for name in MODES if component.takes(name) and name not in called_with]:
        raise UserError(
            f"{component.name} must take {fields[0]} when it is called, and not as a field"
        )
    return module
