"""How points travel between the layers of a fully hyperbolic network."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar, cast

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from hyperjax.manifolds import lorentz, poincare
from hyperjax.manifolds._elementary import asinh, nonzero, sinh
from hyperjax.manifolds._numerics import gap, round_inside
from hyperjax.manifolds._operation import check_curvature
from hyperjax.manifolds._shapes import Constant
from hyperjax.manifolds.lorentz._coordinates import gamma, space_of
from hyperjax.primitives import scaled, square


class Points(struct.PyTreeNode):
    """Hyperbolic points, in the coordinates that the last layer found them in.

    Every fully hyperbolic layer takes an array of points and returns one. Given `Points` it returns
    `Points`, so that a network neither converts nor rounds them between its layers.

    Attributes:
        vectors: Space coordinates on the hyperboloid, or tangents at the ball's origin.
        are_tangents: Which of the two.

    >>> x = Points.from_ball(jnp.array([0.5, 0]), c=1)
    >>> print(x.to_hyperboloid(c=1), x.to_tangent(c=1))
    [1.6666... 1.3333... 0. ] [0.5493... 0. ]
    """

    vectors: Float[Array, "*batch d"]
    are_tangents: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def from_tangent(cls, v: Float[Array, "*batch d"]) -> Self:
        """The points `poincare.expmap0(v, c)`, for whichever c the next layer has.

        They are 2|v| from the origin, and on the hyperboloid are `from_features(2 * v, c)`.
        """
        return cls(widened(v), are_tangents=True)

    @classmethod
    def from_ball(cls, x: Float[Array, "*batch d"], c: Constant) -> Self:
        """From points in the Poincaré ball."""
        x = widened(x)
        return cls(scaled(2 / gap(x, c), x))

    @classmethod
    def from_hyperboloid(cls, x: Float[Array, "*batch d+1"]) -> Self:
        """From points on the hyperboloid, with the time first."""
        return cls(space_of(widened(x)))

    def to_tangent(self, c: Constant) -> Float[Array, "*batch d"]:
        """`poincare.logmap0` of the points."""
        v = self.vectors
        length = nonzero_sqrt(square(v))
        return v if self.are_tangents else scaled(asinh(length, c) / (2 * length), v)

    def to_space(self, c: Constant) -> Float[Array, "*batch d"]:
        """The space coordinates on the hyperboloid."""
        v = self.vectors
        length = nonzero_sqrt(square(v))
        return scaled(space_length(2 * length, c) / length, v) if self.are_tangents else v

    def to_ball(self, c: Constant) -> Float[Array, "*batch d"]:
        """The points in the Poincaré ball."""
        v = self.vectors
        if self.are_tangents:
            return poincare.expmap0(v, c)
        return round_inside(scaled(1 / (1 + gamma(v, c)), v), c, v.dtype)

    def to_hyperboloid(self, c: Constant) -> Float[Array, "*batch d+1"]:
        """The points on the hyperboloid, with the time first."""
        return lorentz.from_space(self.to_space(c), c)


#: A layer returns the kind that it was given.
ArrayOrPoints = TypeVar("ArrayOrPoints", Array, Points)


class Model(NamedTuple):
    """The ball or the hyperboloid: what a layer takes an array to be."""

    enter: Callable[[Array, Constant], Points]
    leave: Callable[[Points, Constant], Array]

    def apply(
        self, layer: Callable[..., Points], c: Constant, x: ArrayOrPoints, *others: ArrayOrPoints
    ) -> ArrayOrPoints:
        def entered(v: Array | Points) -> Points:
            return v if isinstance(v, Points) else self.enter(v, c)

        check_curvature(c)
        with jax.numpy_rank_promotion("allow"):
            y = layer(entered(x), *map(entered, others))
            return cast(ArrayOrPoints, y if isinstance(x, Points) else self.leave(y, c))


BALL = Model(Points.from_ball, Points.to_ball)
HYPERBOLOID = Model(lambda x, c: Points.from_hyperboloid(x), Points.to_hyperboloid)


def nonzero_sqrt(squared: Array) -> Array:
    """A length that is never 0, so that f(length) / length has the right value and slope there.

    That takes a third less time than a series in the square, which only higher derivatives need.
    """
    return jnp.sqrt(squared + 1e-24)


def farthest(dtype: DTypeLike) -> int:
    """√c times a distance from the origin that is past the last point of the ball in this type."""
    return math.ceil(math.log(4 / float(jnp.finfo(dtype).eps)))


def space_length(distance: Array, c: Constant) -> Array:
    """|space| at a signed distance from the origin, which stops at `farthest`."""
    limit = jnp.where(c == 0, jnp.inf, farthest(distance.dtype) * jax.lax.rsqrt(nonzero(c)))
    return sinh(jnp.where(jnp.abs(distance) > limit, jnp.sign(distance) * limit, distance), c)


def widened(x: Array) -> Array:
    return jnp.asarray(x, jnp.promote_types(jnp.result_type(x), jnp.float32))
