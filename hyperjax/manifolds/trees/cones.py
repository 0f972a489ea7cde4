"""Entailment cones (Ganea et al. 2018): a point's descendants lie in a cone that opens outwards."""

import jax.numpy as jnp

from hyperjax.manifolds import poincare
from hyperjax.manifolds._operation import operation
from hyperjax.manifolds._shapes import Constant, Scalar, Vector
from hyperjax.manifolds.lorentz._coordinates import chord, heading, space_of


@operation
def cone_energy(x: Vector, y: Vector, c: Constant, aperture: Constant = 0.1) -> Scalar:
    """The angle by which y lies outside the cone of x, or 0 if it is inside.

    The cone opens away from the origin, with a half-angle ψ given by sin ψ = K (1 - c|x|²) / √c|x|.
    Near the origin, where that would pass 1, it is a half-space. The origin's cone holds all.

    Args:
        x: The ancestor, on the ball.
        y: The descendant, on the ball.
        c: The curvature is -c, with c above 0.
        aperture: K.

    >>> x = jnp.array([0.5, 0.0])
    >>> print(f"{cone_energy(x, 1.5 * x, 1.0):.2f} {cone_energy(x, 0.5 * x, 1.0):.2f}")
    0.00 2.99
    """
    # The ball keeps angles, and moving x to the origin turns none of its directions.
    reach = jnp.sqrt(c) * _length(x) * poincare.conformal_factor(x, c)
    return _energy(x, poincare.mobius_add(-x, y, c), reach, aperture)


@operation
def lorentz_cone_energy(x: Vector, y: Vector, c: Constant, aperture: Constant = 0.1) -> Scalar:
    """`cone_energy` on the hyperboloid, which is the entailment loss of Desai et al. (2023).

    The cones are the same ones, and here sin ψ = 2K / √c|space|.

    Args:
        x: The ancestor, on the hyperboloid.
        y: The descendant, on the hyperboloid.
        c: The curvature is -c, with c above 0.
        aperture: K.

    >>> x, y = jnp.array([1.25, 0.75, 0]), jnp.array([2.6, 2.4, 0])
    >>> print(f"{lorentz_cone_energy(x, y, 1.0):.2f} {lorentz_cone_energy(y, x, 1.0):.2f}")
    0.00 3.06
    """
    x, y = space_of(x), space_of(y)
    towards = heading(x, y, c * chord(x, y, c) / 4, c)
    return _energy(x, towards, jnp.sqrt(c) * _length(x), aperture)


def _energy(x: Vector, towards: Vector, reach: Scalar, aperture: Constant) -> Scalar:
    """`towards` is the direction from x to y, carried to the origin, and `reach` is √c|space|."""
    (outward, has_cone), (towards, is_distinct) = _unit(x), _unit(towards)
    # Unlike an arccosine, this keeps small angles, and has a gradient at them.
    angle = 2 * jnp.arctan2(_length(towards - outward), _length(towards + outward) + ~is_distinct)
    is_narrow = 2 * aperture < reach
    sine = jnp.where(is_narrow, 2 * aperture, 0) / jnp.where(is_narrow, reach, 1)
    half_angle = jnp.where(is_narrow, jnp.arcsin(sine), jnp.pi / 2)
    return jnp.where(has_cone & is_distinct, jnp.maximum(angle - half_angle, 0), 0 * angle)


def _length(v: Vector) -> Scalar:
    """|v|, with a gradient of 0 at 0."""
    square = jnp.sum(v**2, -1)
    return jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))


def _unit(v: Vector) -> tuple[Vector, Scalar]:
    length = _length(v)
    return v / jnp.where(length > 0, length, 1)[..., None], length > 0
