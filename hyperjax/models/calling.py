"""Calling any Flax module on one device's shard of a batch, as if it had the whole batch."""

import contextlib
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
from jaxtyping import Array, PRNGKeyArray

from hyperjax.models.layers import Training
from hyperjax.nn.normalization import HyperbolicBatchNorm

MODES = ("train", "training", "is_training", "deterministic")
_LAYER_KEYS = "layers"  # A stream of keys that is the same on all devices.


def rngs(training: Training) -> dict[str, PRNGKeyArray]:
    """The keys to apply a network with. Flax takes "params" for any stream that is not here."""
    own = training.keys[0]
    return {"dropout": own, "params": jax.random.fold_in(own, 1), _LAYER_KEYS: jax.random.key(0)}


def call(module: nn.Module, training: Training | None, *inputs: Any) -> Any:
    """`module(*inputs)`, with the training mode passed by the keyword that its signature has."""
    with nn.intercept_methods(functools.partial(_intercept, training)):
        return module(*inputs, **_mode(module, training))


def _mode(module: Any, training: Training | None) -> dict[str, Any]:
    mode: dict[str, Any] = {}
    for name, parameter in inspect.signature(module.__call__).parameters.items():
        if Training in typing.get_args(parameter.annotation):
            mode[name] = training
        elif name in MODES:
            mode[name] = (training is None) == (name == "deterministic")
    return mode


def _intercept(
    training: Training | None, method: Callable, args: tuple, kwargs: dict, context: Any
) -> Any:
    module, nnx = context.module, sys.modules.get("flax.nnx")
    if context.method_name == "__call__":
        if nnx and isinstance(module, nnx.bridge.ToLinen):
            return method(*args, **{"nnx_method": functools.partial(_call_nnx, training)} | kwargs)
        if training and args and isinstance(module, nn.BatchNorm):
            return _batch_norm(training, module, method, *args, **kwargs)
        if training and args and isinstance(module, HyperbolicBatchNorm):
            if jax.tree.leaves(args[0])[0].shape[:1] == training.keys.shape:
                kwargs = {"mask": training.mask} | kwargs
            with _over(module, training.axis_name):
                return method(*args, **kwargs)
        if training and args and isinstance(module, nn.Dropout):
            return _dropout(training, module, method, *args, **kwargs)
    return method(*args, **kwargs)


def _batch_norm(
    training: Training,
    layer: nn.BatchNorm,
    normalise: Callable,
    x: Array,
    *args: Any,
    **kwargs: Any,
) -> Array:
    axis = training.axis_name
    # Flax averages the devices' means, which is wrong when some hold more padding.
    is_padded = training.mask is not None and len(x) == len(training.keys) and "mask" not in kwargs
    with _over(layer, None if is_padded else axis):
        if not is_padded:
            return normalise(x, *args, **kwargs)
        assert axis is not None
        whole, mask = jax.lax.all_gather((x, training.mask), axis, tiled=True)
        y = normalise(whole, *args, mask=mask.reshape(-1, *[1] * (x.ndim - 1)), **kwargs)
        return jax.lax.dynamic_slice_in_dim(y, jax.lax.axis_index(axis) * len(x), len(x))


@contextlib.contextmanager
def _over(layer: nn.Module, axis_name: str | None) -> Iterator[None]:
    """Have a normalisation take its statistics over this axis of devices."""
    own = layer.axis_name
    object.__setattr__(layer, "axis_name", axis_name)
    try:
        yield
    finally:
        object.__setattr__(layer, "axis_name", own)


def _dropout(
    training: Training, layer: nn.Dropout, drop: Callable, x: Array, *args: Any, **kwargs: Any
) -> Array:
    """Draw each example's mask from its own key, unless the layer has one mask for the batch."""
    is_by_example = x.shape[:1] == training.keys.shape and 0 not in layer.broadcast_dims
    if not (is_by_example and layer.has_rng(_LAYER_KEYS)) or "rng" in kwargs or len(args) > 1:
        return drop(x, *args, **kwargs)
    salt = jax.random.key_data(layer.make_rng(_LAYER_KEYS))[0]

    def drop_one(row: Array, key: PRNGKeyArray) -> Array:
        return drop(row[None], *args, rng=jax.random.fold_in(key, salt), **kwargs)[0]

    return jax.vmap(drop_one)(x, training.keys)


def _call_nnx(training: Training | None, module: Any, *args: Any, **kwargs: Any) -> Any:
    from flax import nnx

    if training is None:
        module.eval()
    else:
        module.train()
        module.set_attributes(nnx.BatchNorm, axis_name=training.axis_name, raise_if_not_found=False)
    return module(*args, **_mode(module, training) | kwargs)
