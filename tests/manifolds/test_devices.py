"""Arrays that are split over several devices."""

import inspect

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

from hyperjax.manifolds import hyperbolicity, klein, lorentz, poincare

pytestmark = pytest.mark.usefixtures("quick_compilation")

X, Y = np.float32(np.random.default_rng(0).uniform(-0.1, 0.1, (2, 8, 32)))
FUNCTIONS = {
    f"{function.__module__.split('.')[2]}.{name}": function
    for model in (poincare, lorentz, klein)
    for name, function in inspect.getmembers(model, inspect.isfunction)
    if function.__module__.startswith(model.__name__) and name != "check"
}


def mesh(kind=AxisType.Explicit):
    return jax.make_mesh((2, 2), ("rows", "columns"), axis_types=(kind, kind))


def with_gradient(function):
    return jax.jit(lambda *a: (function(*a), jax.grad(lambda a: function(*a).sum())(a)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_takes_sharded_rows(name):
    shapes = {"r": (8,), "t": (8,), "offset": (8,), "scale": (8, 1)}
    if name.startswith("lorentz"):
        shapes |= {"a": (8, 31), "ideal": (8, 31)}
    fixed = {"c": 1.0, "key": jax.random.key(0), "weights": None, "shape": ()}
    keys = inspect.signature(FUNCTIONS[name]).parameters

    def call(arrays):
        return FUNCTIONS[name](*(fixed[key] if key in fixed else arrays[key] for key in keys))

    def result(sharding):
        arrays = {k: shapes.get(k, X.shape) for k in keys if k not in fixed}
        arrays = {k: jax.ShapeDtypeStruct(s, "f4", sharding=sharding) for k, s in arrays.items()}
        return jax.eval_shape(call, arrays)

    with jax.set_mesh(mesh()):
        sharded = result(NamedSharding(mesh(), P("rows")))
    assert sharded.sharding.spec[0] == (None if name.endswith(("mean", "midpoint")) else "rows")


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda x, y: poincare.pairwise_dist(x, y, 1.0), AxisType.Explicit),
        (lambda x, y: poincare.pairwise_dist(x[:, :4], y[:, :4], 1.0), AxisType.Explicit),
        (lambda x, y: hyperbolicity.delta(abs(x - y)[:, :8]), AxisType.Explicit),
        (lambda x, y: poincare.mobius_add(x, y, 1.0), AxisType.Explicit),
        (lambda x, y: poincare.mobius_add(x, y, 1.0), AxisType.Auto),
    ],
)
def test_sharded_rows_and_columns_give_the_unsharded_result(function, kind):
    y = np.concatenate([X[:2], Y[2:]])
    expected = with_gradient(function)(X, y)
    with jax.set_mesh(mesh(kind)):
        result = with_gradient(function)(*jax.device_put((X, y), P("rows", "columns")))
    for got, want in zip(jax.tree.leaves(result), jax.tree.leaves(expected), strict=True):
        assert_allclose(got, want, rtol=1e-5, atol=1e-5, equal_nan=False)


def test_sharded_arrays_need_no_mesh_in_context():
    x = jax.device_put(X, NamedSharding(mesh(), P("rows")))
    assert_allclose(poincare.dist(x, Y, 1.0), poincare.dist(X, Y, 1.0), 1e-6)


@pytest.mark.parametrize("function", [poincare.dist, poincare.pairwise_dist])
def test_shard_map_with_a_shared_point_and_curvature(function):
    def total(x, y, c):
        return function(x, y, c).sum()

    def shared(x, y, c):
        return jax.lax.psum(total(x, y, c), "rows")

    split = jax.shard_map(
        shared, mesh=mesh(AxisType.Auto), in_specs=(P("rows"), P(), P()), out_specs=P()
    )
    result, expected = (jax.jit(jax.grad(f, (1, 2)))(X, Y[:1], 1.0) for f in (split, total))
    for got, want in zip(result, expected, strict=True):
        assert_allclose(got, want, rtol=1e-5, atol=1e-5, equal_nan=False)
