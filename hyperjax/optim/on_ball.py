"""The mark by which the optimisers know a parameter on the ball."""

from flax import struct
from jaxtyping import Array, Float


class OnBall(struct.PyTreeNode):
    """Points on the Poincaré ball of curvature -c, one along the last axis of `value`.

    It is a pytree whose only leaf is `value`; `c` is a static Python number.
    """

    value: Float[Array, "*batch d"]
    c: float = struct.field(pytree_node=False, default=1.0)
