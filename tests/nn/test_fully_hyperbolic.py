"""Each layer against its paper's definition, in float64 NumPy and with the patches extracted."""

import functools

import chex
import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import beta

from hyperjax import nn, optim
from hyperjax.manifolds import lorentz, poincare

pytestmark = pytest.mark.usefixtures("quick_compilation")

C, KEY = 0.6, jax.random.key(0)


def normal(*shape, seed=0):
    return 0.4 * np.random.default_rng([seed, *shape]).standard_normal(shape)


def dot(x, y):
    return np.sum(x * y, -1, keepdims=True)


def norm(x):
    return np.sqrt(dot(x, x) + 1e-300)


def factor(x, c):
    return 2 / (1 - c * dot(x, x))


def add(x, y, c):
    xy, xx, yy = dot(x, y), dot(x, x), dot(y, y)
    return ((1 + 2 * c * xy + c * yy) * x + (1 - c * xx) * y) / (1 + 2 * c * xy + c**2 * xx * yy)


def exp0(v, c):
    return np.tanh(c**0.5 * norm(v)) * v / (c**0.5 * norm(v))


def log0(x, c):
    return np.arctanh(c**0.5 * norm(x)) * x / (c**0.5 * norm(x))


def midpoint(x, c):
    klein = (factor(x, c) * x).sum(-2) / (factor(x, c) - 1).sum(-2)
    return klein / (1 + np.sqrt(1 - c * dot(klein, klein)))


def lift(space, c):
    return np.concatenate([np.sqrt(1 / c + dot(space, space)), space], -1)


def minkowski(x, y):
    return dot(x, y) - 2 * x[..., :1] * y[..., :1]


def patches(x, size, strides, padding):
    """Of shape (batch, rows, columns, points of a patch, d)."""
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), *padding, (0, 0)]), size, (1, 2)
    )
    return np.moveaxis(windows[:, :: strides[0], :: strides[1]], 3, -1).reshape(
        len(x), -1, -(-windows.shape[2] // strides[1]), np.prod(size), x.shape[-1]
    )


def poincare_dense(x, c, kernel, bias=0.0):
    root, length = c**0.5, np.linalg.norm(kernel, axis=0)
    inner = root * factor(x, c) * (x @ kernel / length) * np.cosh(2 * root * bias)
    v = length / root * np.arcsinh(inner - (factor(x, c) - 1) * np.sinh(2 * root * bias))
    w = np.sinh(root * v) / root
    return w / (1 + np.sqrt(1 + c * dot(w, w)))


def poincare_conv(window, x, c, kernel, bias=0.0):
    joined = log0(patches(x, *window), c).reshape(*patches(x, *window).shape[:3], -1)
    ratio = beta(joined.shape[-1] / 2, 0.5) / beta(x.shape[-1] / 2, 0.5)
    return poincare_dense(exp0(ratio * joined, c), c, kernel.reshape(joined.shape[-1], -1), bias)


def lorentz_dense(x, c, kernel, time_kernel, bias):
    return lift(x @ np.vstack([time_kernel, kernel]) + bias, c)


def lorentz_conv(window, x, c, kernel, **rest):
    points = lift(patches(x[..., 1:], *window), c)
    time = np.sqrt((points[..., :1] ** 2).sum(-2) - (points.shape[-2] - 1) / c)
    joined = np.concatenate([time, points[..., 1:].reshape(*points.shape[:3], -1)], -1)
    return lorentz_dense(joined, c, kernel.reshape(-1, kernel.shape[-1]), **rest)


def poincare_norm(x, c, scale, bias):
    mean, b = midpoint(x.reshape(-1, x.shape[-1]), c), exp0(bias / 12**0.5, c)
    centred = add(-mean, x, c)
    variance = np.mean(4 * dot(log0(centred, c), log0(centred, c)))
    turned = add(-add(b, -mean, c), add(b, add(-mean, centred, c), c), c)  # gyr[b, -mean]
    return add(b, exp0(scale / np.sqrt(variance + 1e-6) * log0(turned, c), c), c)


def lorentz_norm(x, c, scale, bias):
    def exp(x, v):
        length = np.sqrt(c * minkowski(v, v))
        return np.cosh(length) * x + np.sinh(length) / length * v

    def carry(x, y, v):
        return v + c * minkowski(y, v) / (1 - c * minkowski(x, y)) * (x + y)

    total, origin = x.reshape(-1, x.shape[-1]).sum(0), lift(0 * bias, c)
    mean, b = (
        total / np.sqrt(-c * minkowski(total, total)),
        exp(origin, np.append(0, bias / 3**0.5)),
    )
    cosh = -c * minkowski(mean, x)
    v = carry(mean, origin, np.arccosh(cosh) / np.sqrt(cosh**2 - 1) * (x - cosh * mean))
    return exp(b, carry(origin, b, scale / (norm(v).mean() + 1e-5) * v))


ON_BALL, ON_HYPERBOLOID = exp0(normal(2, 6, 5, 3) + 0.3, C), lift(3 * normal(2, 6, 5, 3) + 1, C)
SAME = (3, 3), (2, 2), ((0, 1), (1, 1))
UNEVEN = (2, 3), (1, 2), ((1, 0), (2, 2))
LAYERS = {
    "PoincareDense": (nn.PoincareDense(4, C), poincare_dense),
    "PoincareConv": (nn.PoincareConv(4, (3, 3), 2, c=C), functools.partial(poincare_conv, SAME)),
    "PoincareConv, uneven and with no bias": (
        nn.PoincareConv(4, (2, 3), (1, 2), [(1, 0), 2], c=C, use_bias=False),
        functools.partial(poincare_conv, UNEVEN),
    ),
    "PoincareBatchNorm": (nn.PoincareBatchNorm(False, C), poincare_norm),
    "LorentzDense": (nn.LorentzDense(4, C), lorentz_dense),
    "LorentzConv": (nn.LorentzConv(4, 3, 2, c=C), functools.partial(lorentz_conv, SAME)),
    "LorentzBatchNorm": (nn.LorentzBatchNorm(False, C), lorentz_norm),
}


def random_variables(layer, x):
    shapes = jax.eval_shape(layer.init, KEY, np.float32(x))
    params = {name: normal(*s.shape) + 0.1 for name, s in shapes.pop("params").items()}
    return params, jax.tree.map(lambda s: np.ones(s.shape, np.float32), shapes)


@pytest.mark.parametrize("name", LAYERS)
def test_values_and_slopes_in_the_input_the_weights_and_c_and_both_are_finite_at_the_rim(name):
    (layer, definition), is_ball = LAYERS[name], name.startswith("Poincare")
    x = ON_BALL if is_ball else ON_HYPERBOLOID[..., 1:]
    params, statistics = random_variables(layer, ON_BALL if is_ball else ON_HYPERBOLOID)

    def defined(x, params, c):
        return definition(x if is_ball else lift(x, c), c, **params)

    @jax.jit
    def ours(*inputs):
        def apply(x, params, c):
            x = x if is_ball else lorentz.from_space(x, c)
            return layer.apply({"params": params} | statistics, x, c=c, mutable="batch_stats")[0]

        y, pull_back = jax.vjp(apply, *inputs)
        return y, pull_back(np.float32(normal(*y.shape, seed=1)))

    inputs = x, params, 0.5  # A learned c need not be the layer's own.
    y, gradients = ours(*jax.tree.map(np.float32, inputs))
    assert_allclose(y, defined(*inputs), 2e-5, 2e-6)
    for index, gradient in enumerate(gradients):
        change = jax.tree.map(lambda x: normal(*np.shape(x), seed=2), inputs[index])
        ahead, behind = (
            defined(*inputs[:index], moved, *inputs[index + 1 :])
            for step in (1e-6, -1e-6)
            for moved in [jax.tree.map(lambda x, dx, h=step: x + h * dx, inputs[index], change)]
        )
        slope = np.sum((ahead - behind) / 2e-6 * normal(*y.shape, seed=1))
        assert float(optax.tree.vdot(gradient, change)) == pytest.approx(slope, 2e-4, 2e-5)

    rim = x / norm(x) * ((1 - 2e-7) / 0.5**0.5 if is_ball else 1e7)
    large = jax.tree.map(lambda x: 5 * x, params)
    for extreme in rim, np.broadcast_to(rim[:1, :1, :1], x.shape), 0 * x:
        y, gradients = ours(*jax.tree.map(np.float32, (extreme, large, 0.5)))
        chex.assert_tree_all_finite((y, gradients))
        assert not is_ball or poincare.contains(y, 0.5).all()


def functions(x, other, space):
    on_hyperboloid = lorentz.from_space(space, C)
    return {
        "activation": nn.poincare_activation(x, C),
        "residual": nn.poincare_residual(other, x, C),
        "windows": nn.poincare_avg_pool(x, C, (2, 2), (2, 2), "SAME"),
        "whole": nn.poincare_avg_pool(x, C),
        "lorentz activation": nn.lorentz_activation(on_hyperboloid, C, jnp.tanh),
        "lorentz residual": nn.lorentz_residual(on_hyperboloid, on_hyperboloid[::-1], C),
        "lorentz whole": nn.lorentz_avg_pool(on_hyperboloid, C),
    }


def test_the_layers_without_parameters():
    @jax.jit
    def ours(*inputs):
        results, pull_back = jax.vjp(functions, *inputs)
        return results, pull_back(jax.tree.map(jnp.ones_like, results))

    x, other, space = ON_BALL, ON_BALL[::-1], ON_HYPERBOLOID[..., 1:]
    total = ON_HYPERBOLOID.sum((1, 2))
    squares = [[x[:, i : i + 2, j : j + 2].reshape(2, -1, 3) for j in (0, 2, 4)] for i in (0, 2, 4)]
    expected = {
        "activation": exp0(np.maximum(log0(x, C), 0), C),
        "residual": add(other, x, C),
        "windows": np.moveaxis([[midpoint(each, C) for each in row] for row in squares], 2, 0),
        "whole": midpoint(x.reshape(2, -1, 3), C),
        "lorentz activation": lift(np.tanh(space), C),
        "lorentz residual": lift(space + space[::-1], C),
        "lorentz whole": total / np.sqrt(-C * minkowski(total, total)),
    }
    found, _ = ours(*map(np.float32, (x, other, space)))
    chex.assert_trees_all_close(found, expected, rtol=1e-5, atol=2e-6)
    rim = np.float32(x / norm(x) * (1 - 2e-7) / C**0.5)
    for opposite in rim, -rim, 0 * rim:
        chex.assert_tree_all_finite(ours(rim, opposite, 1e7 * opposite))


def test_a_chain_of_sums_at_the_rim_stays_there():
    def chain(x):
        y = u = nn.Points.from_ball(x, 1.0)
        for _ in range(6):
            y = nn.poincare_residual(u, y, 1.0)
        return y.to_ball(1.0)[0]

    value, slope = jax.jit(jax.value_and_grad(chain))(np.float32([1 - 1e-6, 0]))
    assert 1 - 1e-6 < value < 1 and np.isfinite(slope).all()


def test_the_arguments_of_flax():
    x = np.float32(ON_BALL)
    layer = nn.PoincareConv(4, 3, c=C, param_dtype=jnp.bfloat16)
    variables = jax.eval_shape(layer.init, KEY, x)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(variables)} == {"bfloat16"}
    for precision in "highest", jax.lax.Precision.DEFAULT:
        program = jax.jit(layer.clone(precision=precision).apply).lower(variables, x).as_text()
        assert ("precision HIGHEST" in program) == (precision == "highest")

    def normalised(mask=None, **options):
        layer = nn.PoincareBatchNorm(False, C, **options)
        variables = layer.init(KEY, x)
        assert ("params" in variables) != bool(options)
        return layer.apply(variables, x, mask=mask, mutable="batch_stats")[0]

    everywhere = np.ones(x.shape, bool)
    bare = jax.jit(lambda: normalised(everywhere, use_bias=False, use_scale=False))()
    assert_allclose(bare, jax.jit(normalised)(), atol=1e-6)


def test_points_pass_between_layers_as_arrays_do():
    class Network(flax.linen.Module):
        @flax.linen.compact
        def __call__(self, x):
            y = nn.poincare_activation(nn.PoincareConv(3, 3, c=C)(x), C)
            y = nn.poincare_avg_pool(nn.poincare_residual(y, x, C), C)
            return [head(4, C, takes_points=True)(y) for head in (nn.PoincareMLR, nn.BusemannMLR)]

    x = np.float32(ON_BALL)
    logits, variables = jax.jit(Network().init_with_output)(KEY, x)
    unrounded = jax.jit(Network().apply)(variables, nn.Points.from_tangent(log0(x, C)))
    chex.assert_trees_all_close(unrounded, logits, atol=1e-5)


@pytest.mark.parametrize("kind", [nn.PoincareMLR, nn.LorentzMLR, nn.BusemannMLR])
def test_a_head_gives_a_point_the_logits_of_its_features(kind):
    @jax.jit
    def both(v):
        logits, variables = kind(4, C, None).init_with_output(KEY, v)
        x = lorentz.from_features(2 * v, C) if kind is nn.LorentzMLR else poincare.expmap0(v, C)
        return kind(4, C, takes_points=True).apply(variables, x), logits

    assert_allclose(*both(np.float32(3 * normal(5, 3))), atol=2e-5)


@pytest.mark.parametrize("kind", [nn.PoincareBatchNorm, nn.LorentzBatchNorm])
def test_statistics_span_devices_skip_padding_and_serve_evaluation(kind):
    x = np.float32(ON_BALL if kind is nn.PoincareBatchNorm else ON_HYPERBOLOID).reshape(12, 5, -1)
    layer, is_real = kind(c=C, momentum=0.0), np.arange(12) < 7
    params, statistics = random_variables(layer.clone(use_running_average=True), x)
    variables = jax.tree.map(np.float32, {"params": params} | statistics)

    def train(layer, x, mask=None):
        return layer.apply(variables, x, False, mask=mask, mutable="batch_stats")

    y, updated = jax.jit(functools.partial(train, layer))(x[:7])
    spread = functools.partial(train, layer.clone(axis_name="devices"))
    shards, each = jax.pmap(spread, "devices")(x.reshape(4, 3, 5, -1), is_real.reshape(4, 3))
    assert_allclose(shards.reshape(x.shape)[:7], y, 1e-5, 1e-6)
    chex.assert_trees_all_close(jax.tree.map(lambda x: x[3], each), updated, rtol=1e-5)
    alone = jax.jit(lambda x: layer.apply(variables | updated, x, use_running_average=True))(x[2])
    assert_allclose(alone, y[2], 1e-5, 1e-6)


def test_an_embedding_table_trains_by_rows():
    layer, rows, adam = nn.PoincareEmbed(6, 2, C), np.array([[1, 4]]), optim.riemannian_adam(0.1)
    table = layer.init(KEY, rows)["params"]["embedding"]
    points = layer.apply({"params": {"embedding": table}}, rows)
    gradients = jax.grad(lambda x: -poincare.dist(x[0, 0], x[0, 1], C))(points)
    moved, _ = jax.jit(functools.partial(optim.update_rows, adam))(
        table, adam.init(table), rows, gradients
    )
    assert np.flatnonzero((moved.value != table.value).any(1)).tolist() == [1, 4]
    points = np.float64(moved.value)
    logits = layer.apply({"params": {"embedding": moved}}, moved.value[1], method="attend")
    assert_allclose(logits, -2 * norm(log0(add(-points[1], points, C), C))[:, 0], 1e-4, 1e-6)
    assert logits[4] == pytest.approx(-0.2, abs=0.01)


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (nn.PoincareConv(4, 3), (5, 3), "rows, columns and coordinates"),
        (nn.PoincareConv(4, (3, 3, 3)), (1, 5, 5, 3), "one for rows and one for columns"),
        (nn.PoincareConv(4, 3, padding="CIRCULAR"), (1, 5, 5, 3), "padding must be"),
        (nn.LorentzConv(4, 7, padding="VALID"), (1, 5, 5, 3), "does not fit"),
        (nn.LorentzDense(4, c=0.0), (1, 3), "c above 0"),
        (nn.PoincareDense(4, c=-1.0), (1, 3), "at least 0"),
    ],
)
def test_mistakes_are_named(layer, shape, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(layer.init, KEY, np.zeros(shape, np.float32))
