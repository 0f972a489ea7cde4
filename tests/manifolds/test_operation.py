"""The contract that all operations share."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export
from numpy.testing import assert_allclose

from hyperjax.manifolds import hyperbolicity, lorentz, poincare

X, ROWS = np.full(3, 0.1), np.full((4, 3), 0.2)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (poincare.dist, (X, X[:1], 1.0), r"dist: .* x has shape \(3,\).* y has shape \(1,\)"),
        (poincare.dist, (ROWS, ROWS[:2], 1.0), "shapes do not fit"),
        (poincare.dist0, (0.5, 1.0), r"x has shape \(\) for \[\.\.\. d\]"),
        (poincare.mlr_logits, (X, ROWS, ROWS[:1], 1.0), r"a has shape \(1, 3\) for \[k d\]"),
        (poincare.mobius_matvec, (ROWS.T, X, 1.0), "shapes do not fit"),
        (poincare.pairwise_dist, (X, ROWS, 1.0), "shapes do not fit"),
        (poincare.einstein_midpoint, (ROWS, 1.0, X), "weights has shape"),
        (lorentz.mlr_logits, (X, ROWS, ROWS[:, 0], 1.0), "k d-1"),
        (lorentz.dist0, (X[:1], 1.0), "at least one space coordinate"),
        (hyperbolicity.delta, (ROWS,), "n n"),
        (poincare.expmap0, (X, -1.0), "at least 0"),
        (poincare.expmap0, (X, np.nan), "finite"),
        (poincare.expmap0, (ROWS, np.ones(4)), "scalar"),
    ],
)
def test_mistakes_are_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


def test_complex_arrays_are_refused():
    with pytest.raises(TypeError, match="real"):
        poincare.dist0(X * 1j, 1.0)


def test_a_traced_negative_c_gives_nan():
    assert np.isnan(jax.jit(poincare.dist0)(X, -0.1))


def test_integers_are_numbers():
    assert_allclose(poincare.expmap0(np.array([1, 0]), 1), [np.tanh(1), 0], 1e-6)


def test_half_types_compute_in_float32():
    x = jnp.asarray([[0.99, 0.1], [0.99, 0.11]], jnp.bfloat16)
    result = poincare.dist(x[0], x[1], 0.99)
    assert result.dtype == jnp.bfloat16
    assert result == poincare.dist(*np.float32(x), 0.99).astype(jnp.bfloat16)


def test_batches_with_a_zero_row_match_rows_on_any_device():
    x = np.float32(np.random.default_rng(0).uniform(-0.5, 0.5, (4, 3)))
    x[1] = 0
    function = jax.value_and_grad(lambda x, y: poincare.dist(poincare.expmap0(x, 1), y, 1).sum())
    values, gradients = jax.pmap(function, in_axes=(0, None))(x, X)
    total, together = jax.jit(function)(x, X)
    assert_allclose(total, values.sum(), 1e-6)
    assert_allclose(together, gradients, 1e-5, equal_nan=False)


def test_arguments_of_different_ranks_broadcast_under_vmap():
    x, v = np.random.default_rng(0).uniform(-0.3, 0.3, (2, 4, 3))
    together = jax.vmap(poincare.expmap, (None, 0, None))(x, v, 1.0)
    assert_allclose(together, poincare.expmap(x, v[:, None], 1.0), 1e-5)


def test_leading_axes_broadcast_under_strict_rank_promotion():
    with jax.numpy_rank_promotion("raise"):
        assert poincare.dist(ROWS[:, None], ROWS[:2], 1.0).shape == (4, 2)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (poincare.pairwise_dist, (np.tile(ROWS / 4, 8),) * 2),
        (poincare.mlr_logits, (ROWS, ROWS, ROWS)),
        (poincare.mobius_matvec, (ROWS, ROWS)),
        (poincare.busemann_from_tangent, (ROWS, ROWS)),
        (lorentz.pairwise_dist, (ROWS, ROWS)),
    ],
)
def test_matrix_products_ask_for_full_precision(function, arguments):
    gradient = jax.grad(lambda arguments: function(*arguments, 1.0).sum())
    program = jax.jit(gradient).lower(arguments).as_text()
    products = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
    assert products and all("[HIGHEST, HIGHEST]" in line for line in products)


def test_a_program_exports_for_any_batch_and_every_platform():
    rows = jax.ShapeDtypeStruct(export.symbolic_shape("batch, 3"), np.float32)
    function = jax.jit(lambda v: poincare.dist(poincare.expmap0(v, 1.0), X, 1.0))
    exported = export.export(function, platforms=["cpu", "cuda", "tpu"])(rows)
    assert_allclose(exported.call(np.float32(ROWS)), function(ROWS), 1e-6)


def test_the_geometry_needs_only_jax_and_jaxtyping_and_changes_no_setting():
    script = """
import sys, jax
from jaxtyping import Array, jaxtyped
options, loaded = dict(jax.config.values), set(sys.modules)
import hyperjax.manifolds
added = {name.split(".")[0] for name in set(sys.modules) - loaded}
assert added <= {"hyperjax", "jax", "jaxlib", "jaxtyping", "numpy", *sys.stdlib_module_names}, added
assert options.items() <= jax.config.values.items()
jax.config.update("jax_num_cpu_devices", 3)  # This fails once a backend has started.
"""
    subprocess.run([sys.executable, "-c", script], check=True)
