"""The mark by which the optimisers know a parameter on the ball."""

from typing import Any, Self

import jax
from flax import struct
from flax.core import meta
from jaxtyping import Array, Float, PyTree


class OnBall(struct.PyTreeNode, meta.AxisMetadata):
    """Points on the Poincaré ball of curvature -c, one along the last axis of `value`.

    It is a pytree whose only leaf is `value`; `c` is a static Python number. In NNX, `value` is an
    `nnx.Param`.
    """

    value: Float[Array, "*batch d"]
    c: float = struct.field(pytree_node=False, default=1.0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "c", float(self.c))  # Static fields must be hashable.
        # NNX passes an optimiser the variables without the `OnBall` around them, so the mark is
        # copied into the variable's metadata.
        variable: Any = self.value
        if _is_variable(variable) and curvature(variable) != self.c:
            metadata = variable.get_metadata()
            store = getattr(variable, "set_metadata", metadata.update)  # Flax 0.11 has no setter.
            store(metadata | {"ball_c": self.c, "linen_meta_type": OnBall})

    # These methods make it a Flax metadata box, which survives the bridge between Linen and NNX.

    def to_nnx_metadata(self) -> dict[str, Any]:
        return {"value": self.value, "ball_c": self.c}

    @classmethod
    def from_nnx_metadata(cls, metadata: dict[str, Any]) -> Self:
        return cls(metadata["value"], metadata["ball_c"])

    def unbox(self) -> Array:
        return self.value

    def replace_boxed(self, value: Any) -> Self:
        return self.replace(value=value)

    def add_axis(self, index: int, params: dict) -> Self:
        return self

    def remove_axis(self, index: int, params: dict) -> Self:
        return self


def _is_variable(node: Any) -> bool:
    # Not `isinstance`, since `flax.nnx` fails at import with some releases of JAX.
    return hasattr(node, "get_metadata")


def curvature(node: Any) -> float | None:
    """The c with which a node of a pytree is marked, or None if it has no mark."""
    if isinstance(node, OnBall):
        return node.c
    if _is_variable(node):  # The mark is in the variable's metadata, or on its value.
        held = jax.tree.leaves(node, is_leaf=lambda child: child is not node)
        return node.get_metadata().get("ball_c", curvature(held[0]) if held else None)
    return None


def is_marked(node: Any) -> bool:
    # `optax.masked` and `optax.partition` leave empty boxes behind.
    return curvature(node) is not None and bool(jax.tree.leaves(node))


def curvatures(tree: PyTree) -> list[float | None]:
    """The c of each leaf, or None for a Euclidean one."""
    return [curvature(node) for node in jax.tree.leaves(tree, is_leaf=is_marked)]
