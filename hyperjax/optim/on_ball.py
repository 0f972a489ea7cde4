"""The mark by which the optimisers know a parameter on the ball."""

from flax import struct
from jaxtyping import Array, Float


class OnBall(struct.PyTreeNode):
    """Points on the Poincaré ball of curvature -c, one along the last axis of `value`.

    It is a pytree whose only leaf is `value`; `c` is a static Python number.
    """

    value: Float[Array, "*batch d"]
    c: float = struct.field(pytree_node=False, default=1.0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "c", float(self.c))  # Static fields must be hashable.
