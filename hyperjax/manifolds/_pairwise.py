"""All pairs at the cost of a matrix product, with the close ones recomputed."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from hyperjax.manifolds._numerics import matmul
from hyperjax.manifolds._rows import square

# A difference below this share of its terms has lost five bits, and is recomputed.
_CANCELLED = 1 / 32
_MIN_BLOCK_ELEMENTS = 2**16


def pairwise_square(x: Array, y: Array, wx: Array, wy: Array) -> Array:
    """wx wy |x - y|² for all pairs of rows, where each row has one weight."""

    def join(*columns: Array) -> Array:
        return jnp.concatenate(columns, axis=-1)

    def exact(x: Array, y: Array) -> Array:
        return x[..., :1] * y[..., :1] * square(x[..., 1:] - y[..., 1:])

    # Centring keeps a cluster that is far from the origin from counting as close pairs.
    centre = lax.stop_gradient(jnp.nan_to_num(jnp.mean(y, axis=-2, keepdims=True)))
    u, v = x - centre, y - centre
    uu, vv = wx * square(u), wy * square(v)
    squares = _thin_matmul(join(uu, jnp.broadcast_to(wx, uu.shape)), join(wy, vv))
    estimate = matmul(-2 * wx * u, wy * v) + squares
    return refine(estimate, 2 * uu * wy.mT, exact, lambda: (join(wx, x), join(wy, y)))


@jax.custom_jvp
def _thin_matmul(x: Array, y: Array) -> Array:
    """`matmul` of two columns. Neither it nor its gradient needs an array of pairs to itself."""
    return x[..., :1] * y[..., :1].mT + x[..., 1:] * y[..., 1:].mT


_thin_matmul.defjvps(lambda dx, _, x, y: matmul(dx, y), lambda dy, _, x, y: matmul(x, dy))


def refine(
    estimate: Array,
    terms: Array,
    exact: Callable[[Array, Array], Array],
    points: Callable[[], tuple[Array, Array]],
) -> Array:
    """Put exact(x[i], y[j]) wherever `estimate` is a small difference of large `terms`.

    `points` gives x and y, and runs only if there is such a place.
    """
    if estimate.size == 0:
        return estimate
    one = jnp.vectorize(
        functools.partial(_refine, exact), signature="(n,m),(n,m),(n,d),(m,d)->(n,m)"
    )
    close = estimate <= _CANCELLED * terms
    return _where_any(close, jax.checkpoint(lambda: one(estimate, close, *points())), estimate)


def _refine(
    exact: Callable[[Array, Array], Array], estimate: Array, close: Array, x: Array, y: Array
) -> Array:
    # One close partner a row, such as the diagonal, is gathered. Only more of them need a loop.
    columns = jnp.arange(len(y))
    partner = jnp.max(jnp.where(close, columns, -1), axis=1)
    gathered = columns == partner[:, None]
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
    """Any over vmapped axes too, since a `cond` on a batched predicate runs both branches."""
    return jnp.any(mask)


_any.def_vmap(lambda size, batched, mask: (_any(mask), False))
