"""Support for explicit sharding, where an array's type says how it is split over a mesh."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import Array


def across_devices(
    function: Callable[[dict[str, Array]], Array],
    arguments: dict[str, Array],
    hints: dict[str, Any],
) -> Array:
    """Call `function`, and let the compiler move the shards of its arguments between devices.

    `hints` names the axes. Each axis of the result is sharded like the first sharded axis of that
    name among the arguments.
    """
    splits: dict[int | str, Any] = {}
    batch, mesh = 0, None
    for name, x in arguments.items():
        if name not in hints:
            continue
        sharding, named = jax.typeof(x).sharding, _named_axes(hints[name])
        batch = max(batch, x.ndim - len(named))
        axes: list[int | str] = [*range(len(named) - x.ndim, 0), *named]
        for axis, split in zip(axes, sharding.spec, strict=False):
            if split is not None:
                mesh = sharding.mesh
                splits.setdefault(axis, split)
    if mesh is None:
        return function(arguments)

    spec = []
    used: set[str] = set()
    for axis in [*range(-batch, 0), *_named_axes(hints["return"])]:
        names = set(jax.tree.leaves(splits.get(axis)))
        # A mesh axis can shard only one axis of an array.
        spec.append(None if names & used else splits.get(axis))
        used |= names
    with jax.sharding.use_abstract_mesh(mesh):
        result = NamedSharding(mesh, PartitionSpec(*spec))
        automatic = jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=result)
        return automatic(arguments)


def _named_axes(hint: Any) -> list[str]:
    """The names of the axes that follow the batch axes."""
    return [name.lstrip("#") for name in hint.dim_str.split() if not name.startswith("*")]
