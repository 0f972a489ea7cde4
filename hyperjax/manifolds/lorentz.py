"""The hyperboloid x₀² - |space|² = 1/c, with the time coordinate x₀ first.

Functions read the space coordinates alone and derive the time, for points and for tangent
vectors. So no point is ever off the hyperboloid, and c = 0 works although x₀ is then infinite.
Below, γ = √c x₀ = √(1 + c|space|²).
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from hyperjax.manifolds._logits import (
    Lifted,
    busemann_towards,
    hyperplane_distances,
    lift_tangent,
    normal_length,
)
from hyperjax.manifolds._means import geodesic_weights, minimise_sqdist, shares, total
from hyperjax.manifolds._normal import normal_velocities, wrapped_log_density
from hyperjax.manifolds._numerics import (
    Constant,
    arc,
    asinh,
    asinhc_sqrt,
    cosh_sqrt,
    dot,
    gap,
    halves,
    length,
    matmul,
    safe_sqrt,
    sinhc_sqrt,
    square,
)
from hyperjax.manifolds._operation import ball_operation, operation
from hyperjax.manifolds._pairwise import refine
from hyperjax.manifolds._shapes import Logits, OtherVectors, Pairs, Scalar, Vector, Vectors, Weights

Scale = Float[Array, "*#batch #d-1"] | float
Normals = Float[Array, "k d-1"]
Offsets = Float[Array, "k"]


@operation
def from_space(space: Vector, c: Constant) -> Float[Array, "*#batch d+1"]:
    """The point with these space coordinates."""
    return _point(space, c)


@operation
def from_poincare(x: Vector, c: Constant) -> Float[Array, "*#batch d+1"]:
    """The isometry from the ball: space = 2x / (1 - c|x|²)."""
    return _point(2 * x / gap(x, c), c)


@ball_operation
def to_poincare(x: Vector, c: Constant) -> Float[Array, "*#batch d-1"]:
    """The isometry to the ball: space / (1 + γ)."""
    return _space(x) / (1 + _gamma(_space(x), c))


@operation
def project(x: Vector, c: Constant) -> Vector:
    """Set the time coordinate so that `x` lies on the hyperboloid."""
    return _point(_space(x), c)


def contains(x: Vector, c: Constant) -> Array:
    """Whether each point's time coordinate agrees with its space coordinates to half its digits."""
    time = project(x, c)[..., 0]
    tolerance = float(jnp.finfo(time.dtype).eps) ** 0.5
    return jnp.isclose(jnp.asarray(x, time.dtype)[..., 0], time, rtol=tolerance, atol=0)


def check(x: Vector, c: Constant) -> None:
    """Raise ValueError if a point is not on the hyperboloid."""
    off = np.argwhere(~np.asarray(contains(x, c)))
    if len(off):
        point = np.asarray(x, np.float64)[tuple(off[0])]
        which = f"point {off[0].tolist()}" if off.size else "the point"
        raise ValueError(
            f"{which} has time coordinate {point[0]:.7g}, "
            f"but the hyperboloid for c = {c:.7g} needs {project(point, c)[0]:.7g}"
        )


@operation
def inner(x: Vector, u: Vector, v: Vector, c: Constant) -> Scalar:
    """The Minkowski product -u₀v₀ + ⟨u, v⟩ of two tangent vectors at `x`."""
    x = _space(x)
    return dot(_to_origin(x, _space(u), c), _to_origin(x, _space(v), c))[..., 0]


@operation
def norm(x: Vector, v: Vector, c: Constant) -> Scalar:
    """The length of a tangent vector at `x`."""
    return length(_to_origin(_space(x), _space(v), c))[..., 0]


@operation
def egrad_to_rgrad(x: Vector, gradient: Vector, c: Constant) -> Vector:
    """Turn the Euclidean gradient at `x`, in all of its coordinates, into the Riemannian one."""
    x = _space(x)
    slope = safe_sqrt(jnp.asarray(c)) * x / _gamma(x, c)
    g = _space(gradient) + gradient[..., :1] * slope
    return _tangent(x, g + c * dot(x, g) * x, c)


@operation
def expmap0(v: Vector, c: Constant) -> Vector:
    """The point at distance |v| from the origin (1/√c, 0, …), for a tangent `v` = (0, …)."""
    v = _space(v)
    return _point(sinhc_sqrt(c * square(v)) * v, c)


@operation
def logmap0(y: Vector, c: Constant) -> Vector:
    """The inverse of `expmap0`."""
    y = _space(y)
    return _join(jnp.zeros_like(y[..., :1]), asinhc_sqrt(c * square(y)) * y)


@operation
def expmap(x: Vector, v: Vector, c: Constant) -> Vector:
    """cosh(t) x + sinh(t) v / t, where t is √c times the length of `v`."""
    x, v = _space(x), _space(v)
    z = c * square(_to_origin(x, v, c))
    return _point(cosh_sqrt(z) * x + sinhc_sqrt(z) * v, c)


@operation
def logmap(x: Vector, y: Vector, c: Constant) -> Vector:
    """The velocity at `x` that reaches `y` in unit time."""
    x, y = _space(x), _space(y)
    z = c * _chord(x, y, c) / 4
    scale = asinhc_sqrt(z) / jnp.sqrt(1 + z)
    return _tangent(x, scale * (y - x) - 2 * scale * z * x, c)


@operation
def geodesic(t: Scalar | float, x: Vector, y: Vector, c: Constant) -> Vector:
    """The point a fraction `t` of the way from `x` to `y`. Any real `t` is allowed."""
    wx, wy = geodesic_weights(jnp.expand_dims(t, -1), c * sqdist(x, y, c)[..., None])
    return _point(wx * _space(x) + wy * _space(y), c)


@operation
def transport(x: Vector, y: Vector, v: Vector, c: Constant) -> Vector:
    """Carry `v` from `x` to `y` along their geodesic."""
    x, y, v = _space(x), _space(y), _space(v)
    z = c * _chord(x, y, c) / 4
    along = dot(_heading(x, y, z, c) / (2 + 2 * z), _to_origin(x, v, c))
    return _tangent(y, v + c * along * (x + y), c)


@operation
def dist(x: Vector, y: Vector, c: Constant) -> Scalar:
    """The distance, which is |x - y| at c = 0. At x = y its gradient is 0."""
    return arc(_chord(_space(x), _space(y), c), c)[..., 0]


@operation
def dist0(x: Vector, c: Constant) -> Scalar:
    """The distance from the origin: asinh(√c|space|) / √c."""
    return asinh(length(_space(x)), c)[..., 0]


@operation
def sqdist(x: Vector, y: Vector, c: Constant) -> Scalar:
    """The squared distance, with the true Hessian at x = y."""
    chord = _chord(_space(x), _space(y), c)
    return (chord * asinhc_sqrt(c * chord / 4) ** 2)[..., 0]


@operation
def pairwise_dist(x: Vectors, y: OtherVectors, c: Constant) -> Pairs:
    """`dist` from each point of `x` to each point of `y`, as in `poincare.pairwise_dist`."""
    x, y = _space(x), _space(y)
    terms = _chord_terms(square(x), square(y).mT, c)
    chord = refine(terms - matmul(2 * x, y), terms, lambda x, y: _chord(x, y, c), lambda: (x, y))
    return arc(chord, c)


@operation
def einstein_midpoint(x: Vectors, c: Constant, weights: Weights = None) -> Vector:
    """The weighted sum over axis -2, scaled back onto the hyperboloid."""
    return _point(_midpoint(_space(x), weights, c), c)


@operation
def frechet_mean(x: Vectors, c: Constant, weights: Weights = None) -> Vector:
    """The point with the least weighted sum of squared distances to the points on axis -2."""
    mean = minimise_sqdist(
        lambda x, w: _midpoint(x, w, c),
        lambda x, y: sqdist(_point(x, c), _point(y, c), c),
        _space(x),
        weights,
        c,
    )
    return _point(mean, c)


@operation
def mlr_logits(x: Vector, a: Normals, offset: Offsets, c: Constant) -> Logits:
    """|a| times the signed distance from `x` to each hyperplane (Bdeir et al. 2024).

    A hyperplane crosses the ray along its row of `a` at a right angle, `offset` from the origin.
    """
    x = _space(x)
    return _logits(Lifted(x, _gamma(x, c)), a, offset, c)


@operation
def mlr_logits_from_tangent(v: Vector, a: Normals, offset: Offsets, c: Constant) -> Logits:
    """`mlr_logits` of expmap0(v). The point is never formed, so `v` may have any length."""
    return _logits(lift_tangent(_space(v), c), a, offset, c)


@operation
def busemann(x: Vector, ideal: Float[Array, "*#batch d-1"], c: Constant) -> Scalar:
    """The Busemann function log(γ - √c⟨space, u⟩) / √c, where u = ideal / |ideal|."""
    return busemann_towards(_space(logmap0(x, c)), ideal, c)


def wrapped_normal_sample(
    key: PRNGKeyArray, mean: Vector, scale: Scale, c: Constant, shape: tuple[int, ...] = ()
) -> Float[Array, "... d"]:
    """The image of `poincare.wrapped_normal_sample` under `from_poincare`."""
    space = _space(project(mean, c))
    return _follow(mean, normal_velocities(key, space.shape, scale, shape, space.dtype), c)


@operation
def _follow(x: Vector, v: Float[Array, "*#batch d-1"], c: Constant) -> Vector:
    """`expmap` of a velocity that is given as carried to the origin."""
    x, z = _space(x), c * square(v)
    v += c * dot(x, v) / (1 + _gamma(x, c)) * x
    return _point(cosh_sqrt(z) * x + sinhc_sqrt(z) * v, c)


@operation
def wrapped_normal_log_prob(x: Vector, mean: Vector, scale: Scale, c: Constant) -> Scalar:
    """The log-density of `wrapped_normal_sample`, with respect to hyperbolic volume."""
    mean, x = _space(mean), _space(x)
    z = c * _chord(mean, x, c) / 4
    return wrapped_log_density(asinhc_sqrt(z) / jnp.sqrt(1 + z) * _heading(mean, x, z, c), scale, c)


def _space(x: Array) -> Array:
    if x.shape[-1] < 2:
        raise ValueError(f"expected a time and at least one space coordinate, got shape {x.shape}")
    return x[..., 1:]


def _join(time: Array, space: Array) -> Array:
    return jnp.concatenate([time, space], axis=-1)


def _gamma(x: Array, c: Constant) -> Array:
    return jnp.sqrt(1 + c * square(x))


def _point(x: Array, c: Constant) -> Array:
    time = _gamma(x, c) / jnp.sqrt(jnp.where(c == 0, 1, c))
    return _join(jnp.where(c == 0, jnp.inf, time), x)


def _tangent(x: Array, v: Array, c: Constant) -> Array:
    return _join(safe_sqrt(jnp.asarray(c)) * dot(x / _gamma(x, c), v), v)


def _to_origin(x: Array, v: Array, c: Constant) -> Array:
    """Carry a tangent vector to the origin, which divides its radial part by γ."""
    gamma = _gamma(x, c)
    # Far out, v is nearly parallel to x. That multiple of x is first taken off without rounding.
    multiple, _ = halves(c * dot(x / gamma, v) / gamma)
    high, low = halves(x)
    rest = v - multiple * high - multiple * low
    far = gamma > 2
    unit = x / jnp.sqrt(jnp.where(far, square(x), 1))
    radial = dot(unit, rest) * unit
    smooth = rest - c * dot(x / gamma, rest) / (1 + gamma) * x
    return jnp.where(far, rest - radial + radial / gamma, smooth) + multiple / gamma * x


def _heading(x: Array, y: Array, z: Array, c: Constant) -> Array:
    """The tangent y - (1 + 2z) x from `x` to `y`, carried to the origin; z = c chord / 4."""
    return _to_origin(x, y - x, c) - 2 * z / _gamma(x, c) * x


def _chord_terms(xx: Array, yy: Array, c: Constant) -> Array:
    """2 (γ(x) γ(y) - 1) / c, from the squared norms."""
    product = 1 + jnp.sqrt(1 + c * xx) * jnp.sqrt(1 + c * yy)
    return 2 * ((xx + yy) / product + c * xx / product * yy)


def _chord(x: Array, y: Array, c: Constant) -> Array:
    """The squared Minkowski length of x - y, which is (4/c) sinh²(√c dist / 2)."""
    xx, yy, xy = square(x), square(y), dot(x, y)
    obtuse = _chord_terms(xx, yy, c) - 2 * xy
    # That cancels at an acute angle. Multiplied by its conjugate, it is a sum of squares.
    nearer = jnp.where(xx < yy, x, y)
    conjugate = 1 + _gamma(x, c) * _gamma(y, c) + c * jnp.where(xy < 0, 0, xy)
    acute = 2 * (1 + c * square(nearer)) / conjugate * square(_to_origin(nearer, x - y, c))
    return jnp.where(xy < 0, obtuse, acute)


def _midpoint(x: Array, weights: Array | None, c: Constant) -> Array:
    w = shares(x, weights)
    centre = total(w * x)
    # The Minkowski norm of the sum, by way of the chords to the point above `centre`.
    spread = c * total(w * _chord(x, centre, c)) / 2
    squared = 1 + spread * (1 + total(w * _gamma(x, c)) / _gamma(centre, c))
    return (centre / jnp.sqrt(squared))[..., 0, :]


def _logits(x: Lifted, a: Array, offset: Array, c: Constant) -> Array:
    size, z = normal_length(a), c * offset**2
    normals = cosh_sqrt(z)[:, None] / size * a
    return size[:, 0] * hyperplane_distances(x, normals, (sinhc_sqrt(z) * offset)[:, None], c)
