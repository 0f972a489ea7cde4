"""Squared distances of all pairs by a matrix product, with close pairs recomputed exactly."""

import functools
import math
import operator
from collections.abc import Callable

import jax
import jax.export
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array

from hyperjax.manifolds._numerics import matmul
from hyperjax.primitives import repeat, row_sum, scaled, square

# A difference below this fraction of its terms has lost five bits, and is recomputed.
_CANCELLED = 1 / 32
# Below this fraction, two points count as one cluster. It is larger, so that clusters stay whole.
_CLUSTERED = 1 / 8
_MIN_BLOCK_ELEMENTS = 2**16
# Up to this dimension, subtracting all pairs costs no more than a matrix product followed by the
# search for close pairs.
_FEW_DIMENSIONS = 16

# Takes x, y and an origin for each of their rows. Returns estimates, which hold for the pairs whose
# rows have the same origin, and the size of the terms that cancel in each estimate.
Gram = Callable[[Array, Array, Array, Array], tuple[Array, Array]]


def pairwise_square(x: Array, y: Array, wx: Array, wy: Array) -> Array:
    """wx wy |x - y|² for all pairs of rows, where each row has one weight."""
    if x.shape[-1] <= _FEW_DIMENSIONS:
        weights = operator.mul(*_as_pairs(wx, wy))
        return (weights * row_sum(operator.sub(*_as_pairs(x, y)) ** 2, -3))[..., 0, :, :]

    def gram(x: Array, y: Array, x0: Array, y0: Array) -> tuple[Array, Array]:
        return _gram(x[..., 1:] - x0[..., 1:], y[..., 1:] - y0[..., 1:], x[..., :1], y[..., :1])

    def exact(x: Array, y: Array) -> Array:
        return x[..., :1] * y[..., :1] * square(x[..., 1:] - y[..., 1:])

    # Without centring, all pairs of a cluster far from the origin would count as close.
    centre = lax.stop_gradient(jnp.nan_to_num(jnp.mean(y, axis=-2, keepdims=True)))
    estimate, terms = _gram(x - centre, y - centre, wx, wy)
    return refine(estimate, terms, exact, lambda: (_join(wx, x), _join(wy, y)), gram)


def _as_pairs(x: Array, y: Array) -> tuple[Array, Array]:
    """Broadcast both x of shape (..., n, d) and y of shape (..., m, d) to (..., d, n, m)."""
    return repeat(x.mT[..., None], y.shape[-2]), repeat(y.mT[..., None, :], x.shape[-2], -2)


def _join(*columns: Array) -> Array:
    return jnp.concatenate(columns, axis=-1)


def _gram(u: Array, v: Array, wu: Array, wv: Array) -> tuple[Array, Array]:
    """wu wv (|u|² - 2⟨u, v⟩ + |v|²) for all pairs, and the size of the terms that may cancel."""
    uu, vv = wu * square(u), wv * square(v)
    squares = _thin_matmul(_join(uu, jnp.broadcast_to(wu, uu.shape)), _join(wv, vv))
    return matmul(scaled(-2 * wu, u), scaled(wv, v)) + squares, 2 * uu * wv.mT


@jax.custom_jvp
def _thin_matmul(x: Array, y: Array) -> Array:
    """`matmul` for two columns, written so that it and its gradient need no extra (n, m) array."""
    return x[..., :1] * y[..., :1].mT + x[..., 1:] * y[..., 1:].mT


_thin_matmul.defjvps(lambda dx, _, x, y: matmul(dx, y), lambda dy, _, x, y: matmul(x, dy))


def refine(
    estimate: Array,
    terms: Array,
    exact: Callable[[Array, Array], Array],
    points: Callable[[], tuple[Array, Array]],
    gram: Gram | None = None,
) -> Array:
    """Put exact(x[i], y[j]) wherever `estimate` is a small difference of large `terms`.

    `points` returns x and y, and runs only if there is such a pair. With `gram`, the pairs within
    clusters are first estimated again, about a point of their own cluster.
    """
    if any(map(jax.export.is_symbolic_dim, estimate.shape)):  # An export cannot plan blocks.
        x, y = points()
        pairs = exact(x[..., None, :], y[..., None, :, :])[..., 0]
        return jnp.where(estimate < _CANCELLED * terms, pairs, estimate)
    if estimate.size == 0:
        return estimate

    @functools.partial(jnp.vectorize, signature="(n,m),(n,m),(n,d),(m,d)->(n,m)")
    def one(estimate: Array, levels: Array, x: Array, y: Array) -> Array:
        close = levels > 1
        if gram is not None:
            estimate, close = lax.cond(
                _any(jnp.sum(close) > max(close.shape)),
                lambda: _recentre(gram, estimate, close, levels > 0, x, y),
                lambda: (estimate, close),
            )
        return _refine(exact, estimate, checkpoint_name(close, "close"), x, y)

    close = estimate < _CANCELLED * terms
    levels = close.astype(jnp.int8) + (estimate < _CLUSTERED * terms).astype(jnp.int8)
    # The backward pass stores one mask, which saves it a matrix product, and recomputes the rest.
    policy = jax.checkpoint_policies.save_only_these_names("close")
    refined = jax.checkpoint(lambda: one(estimate, levels, *points()), policy=policy)
    return _where_any(close, refined, estimate)


def _recentre(
    gram: Gram, estimate: Array, close: Array, near: Array, x: Array, y: Array
) -> tuple[Array, Array]:
    """Better estimates from a second matrix product, and the pairs that are close even so."""
    of_x = _last(near, axis=1)
    of_y = of_x[_last(near, axis=0)]
    origins = lax.stop_gradient(jnp.nan_to_num(y))
    again, terms = gram(x, y, origins[of_x], origins[of_y])
    better = close & (of_x[:, None] == of_y)
    return jnp.where(better, again, estimate), jnp.where(better, again < _CANCELLED * terms, close)


def _last(mask: Array, axis: int) -> Array:
    """The last index along `axis` at which `mask` holds, or -1."""
    return jnp.max(jnp.where(mask, lax.broadcasted_iota(jnp.int32, mask.shape, axis), -1), axis)


def _refine(
    exact: Callable[[Array, Array], Array], estimate: Array, close: Array, x: Array, y: Array
) -> Array:
    # One close pair in each row, such as the diagonal, takes a gather. Only further pairs need the
    # loop over blocks.
    partner = _last(close, axis=1)
    gathered = jnp.arange(len(y), dtype=partner.dtype) == partner[:, None]
    estimate = jnp.where(gathered, exact(x, y[partner]), estimate)

    # A block's differences take about as much memory as the result.
    (n, d), m = x.shape, len(y)
    blocks = min(n, d, math.ceil(n * m * d / _MIN_BLOCK_ELEMENTS))
    rows = math.ceil(n / blocks)

    def split(array: Array) -> Array:
        padded = jnp.pad(array, ((0, -n % rows), (0, 0)))
        return padded.reshape(-1, rows, array.shape[1])

    @jax.checkpoint
    def block(arguments: tuple[Array, Array, Array]) -> Array:
        estimate, close, x = arguments
        return _where_any(close, lambda: exact(x[:, None], y)[..., 0], estimate)

    def recompute() -> Array:
        return lax.map(block, (split(estimate), split(rest), split(x))).reshape(-1, m)[:n]

    rest = close & ~gathered
    return _where_any(rest, recompute, estimate)


def _where_any(mask: Array, compute: Callable[[], Array], otherwise: Array) -> Array:
    return lax.cond(_any(mask), compute, lambda: otherwise)


@jax.custom_batching.custom_vmap
def _any(mask: Array) -> Array:
    """`jnp.any` over vmapped axes too, since a `cond` on a batched predicate runs both branches."""
    return jnp.any(mask)


_any.def_vmap(lambda size, batched, mask: (_any(mask), False))
