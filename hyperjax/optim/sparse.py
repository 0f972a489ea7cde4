"""Steps on a few rows of a large table of points."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental import checkify
from jaxtyping import Array, Float, Int, PyTree

from hyperjax.optim.on_ball import OnBall, is_marked


def update_rows(
    optimiser: optax.GradientTransformation,
    table: OnBall,
    state: optax.OptState,
    rows: Int[Array, "*batch"],
    gradients: Float[Array, "*batch d"],
) -> tuple[OnBall, optax.OptState]:
    """Step only some rows of `table`, and return the new table and the new state.

    The other rows keep their points and their moments. The cost depends only on the number of
    `rows`, if a jitted step donates the table and the state and returns them in the same order.

    Args:
        optimiser: A Riemannian optimiser, or a chain that ends in one.
        table: Points of shape (n, d).
        state: From `optimiser.init(table)`, or from an earlier step.
        rows: Indices of any shape. The gradients of a row that is named twice are added.
            One past either end raises an IndexError. Under `jit` it moves nothing, and
            `jax.experimental.checkify` reports it.
        gradients: The gradient in `table.value[rows]`.

    >>> from hyperjax.optim import riemannian_sgd
    >>> table, optimiser = OnBall(jnp.zeros((3, 1))), riemannian_sgd(0.1)
    >>> state = optimiser.init(table)
    >>> table, state = update_rows(optimiser, table, state, jnp.array([2]), jnp.ones((1, 1)))
    >>> print(table.value[:, 0])
    [ 0.  0. -0.0249...]
    """
    _check(gradients, table, rows)
    n, d = table.value.shape
    rows = jnp.ravel(rows).astype(int)
    is_inside = (-n <= rows) & (rows < n)
    checkify.debug_check(is_inside.all(), f"a row is not in a table of {n} rows")
    rows = jnp.where(is_inside, rows % n, n)
    # Removing duplicates leaves free slots. They name row n, which reads as 0 and is not written.
    rows, place = jnp.unique(rows, return_inverse=True, size=len(rows), fill_value=n)
    summed = jax.ops.segment_sum(jnp.reshape(gradients, (-1, d)), place, len(rows))

    def take(node: PyTree) -> PyTree:
        if not is_marked(node):
            return node
        return node.replace(value=jnp.take(node.value, rows, axis=0, fill_value=0))

    def put(node: PyTree, subset: PyTree) -> PyTree:
        if not is_marked(node):
            return subset
        return node.replace(value=jnp.asarray(node.value).at[rows].set(subset.value, mode="drop"))

    points, subset = jax.tree.map(take, (table, state), is_leaf=is_marked)
    updates, subset = optimiser.update(table.replace(value=summed), subset, points)
    moved = optax.apply_updates(points, updates)
    return jax.tree.map(put, (table, state), (moved, subset), is_leaf=is_marked)


def _check(gradients: Array, table: OnBall, rows: Array) -> None:
    if not isinstance(table, OnBall) or np.ndim(table.value) != 2:
        raise ValueError("the table must be one OnBall of shape (n, d)")
    n, d = table.value.shape
    if not jnp.issubdtype(jnp.result_type(rows), jnp.integer):
        raise TypeError(f"rows must be integers, got {jnp.result_type(rows)}")
    if np.shape(gradients) != (*np.shape(rows), d):
        raise ValueError(
            f"the gradients must be those of table.value[rows], of shape {(*np.shape(rows), d)}, "
            f"got {np.shape(gradients)}"
        )
    if not isinstance(rows, jax.core.Tracer):
        outside = [row for row in np.ravel(rows).tolist() if not -n <= row < n]
        if outside:
            raise IndexError(f"row {outside[0]} is not in a table of {n} rows")
