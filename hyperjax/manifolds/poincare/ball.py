"""The ball itself: staying inside it, and its metric."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from hyperjax.manifolds._elementary import sech2_sqrt
from hyperjax.manifolds._numerics import clip_length, gap, length, rescale_overflow
from hyperjax.manifolds._operation import ball_operation, operation
from hyperjax.manifolds._shapes import Constant, Scalar, Vector
from hyperjax.primitives import dot, scaled, signed_gap, square


@operation
def clip(v: Vector, r: Scalar | float) -> Vector:
    """Shorten `v` to Euclidean norm at most `r`: min(1, r / |v|) v.

    Its image under `expmap0` then lies within hyperbolic distance 2r of the origin.

    Args:
        v: Vectors of shape (..., d).
        r: The largest norm: a number, or one for each vector.

    >>> print(clip([3, 1], r=1))
    [0.9486... 0.3162...]
    """
    return clip_length(v, jnp.where(r < 0, jnp.nan, r)[..., None])


@ball_operation
def project(x: Vector, c: Constant) -> Vector:
    """Move points on or outside the boundary to a few ulps inside it, and leave the others.

    Args:
        x: Vectors of shape (..., d).
        c: The curvature is -c.

    >>> print(project([3, 1], c=1))
    [0.9486... 0.3162...]
    """
    x, z, _ = rescale_overflow(x, c)
    return scaled(1 / jnp.sqrt(jnp.where(z > 1, z, 1)), x)


@ball_operation
def mirror(x: Vector, c: Constant) -> Vector:
    """Reflect points outside the ball in its boundary, to x / (c|x|²), and leave the others.

    Unlike `project`, it keeps every direction of the gradient, so training can bring a point back.

    Args:
        x: Vectors of shape (..., d).
        c: The curvature is -c.

    >>> print(mirror([3, 2], c=1))
    [0.2307... 0.1538...]
    """
    z = c * square(x)
    return scaled(1 / jnp.where(z > 1, z, 1), x)


@operation
def _signed_gap(x: Vector, c: Constant) -> Scalar:
    return signed_gap(x, c)[..., 0]


def contains(x: Vector, c: Constant) -> Array:
    """Whether each point lies strictly inside the ball. Unlike `check`, it works under `jit`.

    Args:
        x: Vectors of shape (..., d).
        c: The curvature is -c.

    >>> print(contains([[0.9, 0], [1, 0]], c=1))
    [ True False]
    """
    return _signed_gap(x, c) > 0


def check(x: Vector, c: Constant) -> None:
    """Raise ValueError if a point is not strictly inside the ball.

    Args:
        x: Vectors of shape (..., d).
        c: The curvature is -c.

    >>> check([1.2, 0], c=1)
    Traceback (most recent call last):
    ValueError: the point has norm 1.2, but the ball for c = 1 has radius 1
    """
    outside = np.argwhere(~np.asarray(contains(x, c)))
    if len(outside):
        index = outside[0].tolist()
        size = np.linalg.norm(np.asarray(x, np.float64)[tuple(index)])
        radius = float(c) ** -0.5 if c else np.inf
        which = f"point {index} (the first of {len(outside)} outside)" if index else "the point"
        raise ValueError(
            f"{which} has norm {size:.7g}, but the ball for c = {c:.7g} has radius {radius:.7g}"
        )


@operation
def conformal_factor(x: Vector, c: Constant) -> Scalar:
    """λ(x) = 2 / (1 - c|x|²), the ratio of hyperbolic to Euclidean length at `x`.

    Args:
        x: Points in the ball, of shape (..., d).
        c: The curvature is -c.

    >>> print(conformal_factor([0.3, 0.1], c=1))
    2.2222...
    """
    return 2 / gap(x, c)[..., 0]


@operation
def inner(x: Vector, u: Vector, v: Vector, c: Constant) -> Scalar:
    """The inner product λ(x)²⟨u, v⟩ of two tangent vectors at `x`.

    Args:
        x: Points in the ball, of shape (..., d).
        u: Tangent vectors at `x`.
        v: Other tangent vectors at `x`.
        c: The curvature is -c.

    >>> print(inner([0.3, 0.1], [1, 0], [0.5, 0.2], c=1))
    2.4691...
    """
    return ((2 / gap(x, c)) ** 2 * dot(u, v))[..., 0]


@operation
def norm(x: Vector, v: Vector, c: Constant) -> Scalar:
    """The length λ(x)|v| of a tangent vector at `x`.

    Args:
        x: Points in the ball, of shape (..., d).
        v: Tangent vectors at `x`.
        c: The curvature is -c.

    >>> print(norm([0.3, 0.1], [0.5, 0.2], c=1))
    1.1967...
    """
    return (2 / gap(x, c) * length(v))[..., 0]


@operation
def egrad_to_rgrad(x: Vector, gradient: Vector, c: Constant) -> Vector:
    """Turn the Euclidean gradient at `x` into the Riemannian one: gradient / λ(x)².

    Args:
        x: Points in the ball, of shape (..., d).
        gradient: The Euclidean gradient at `x`.
        c: The curvature is -c.

    >>> print(egrad_to_rgrad([0.35, 0], [1, 2], c=1))
    [0.1925... 0.3850...]
    """
    return scaled(gap(x, c) ** 2 / 4, gradient)


@operation
def riemannian_gradient(x: Vector, c: Constant) -> Vector:
    """Return `x`, and divide the gradient that flows back through it by λ(x)².

    This is Eq. 8 of Guo et al. (2022). It is a training device, and not a true derivative.

    Args:
        x: Points in the ball, of shape (..., d).
        c: The curvature is -c.

    >>> import jax
    >>> print(jax.grad(lambda x: riemannian_gradient(x, c=1)[0])(jnp.array([0.35, 0])))
    [0.1925... 0. ]
    """
    return _scale_gradient(x, gap(x, c) ** 2 / 4)


@operation
def riemannian_gradient_from_tangent(v: Vector, c: Constant) -> Vector:
    """Return `v`, with the effect on its gradient of `riemannian_gradient` on expmap0(v).

    Args:
        v: Tangent vectors at the origin, of any length.
        c: The curvature is -c.

    >>> import jax
    >>> print(jax.grad(lambda v: riemannian_gradient_from_tangent(v, c=1)[0])(jnp.array([1.0, 0])))
    [0.0440... 0. ]
    """
    return _scale_gradient(v, sech2_sqrt(rescale_overflow(v, c)[1]) ** 2 / 4)


def _scale_gradient(x: Array, factor: Array) -> Array:
    fixed = lax.stop_gradient(x)
    return fixed + scaled(lax.stop_gradient(factor), x - fixed)
