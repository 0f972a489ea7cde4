"""The CPU's convolution against sums of shifted products in float64."""

import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hyperjax.convolution import convolve
from hyperjax.models import ResNet, SpeedNet
from hyperjax.models.pooling import max_pool, overlapping_max_pool

pytestmark = pytest.mark.usefixtures("fast_convolutions")

SAME, VALID = ((1, 1), (1, 1)), ((0, 0), (0, 0))

# The images' shape, the kernel's side, its outputs, the stride and the padding.
LAYERS = {
    "wide, in blocks that do not divide the batch": ((37, 15, 18, 24), 3, 16, 1, SAME),
    "widening, with a row cropped": ((6, 15, 15, 16), 3, 40, 1, ((1, 0), (1, 0))),
    "very wide": ((20, 7, 6, 64), 3, 64, 1, SAME),
    "very wide, widening": ((20, 7, 6, 64), 2, 128, 1, VALID),
    "too large for the cache": ((1, 130, 253, 12), 3, 12, 1, SAME),
    "2 × 2": ((20, 7, 4, 24), 2, 16, 1, ((0, 0), (0, 1))),
    "5 × 5": ((5, 12, 12, 20), 5, 24, 1, VALID),
    "one pixel": ((64, 1, 1, 16), 3, 16, 1, SAME),
    "smaller than its kernel, and strided": ((5, 2, 2, 16), 3, 24, 2, SAME),
    "eight channels": ((6, 9, 7, 8), 3, 8, 1, SAME),
    "pixels in pairs of pairs": ((6, 9, 8, 4), 3, 3, 1, ((0, 1), (1, 1))),
    "narrow, in blocks that do not divide the batch": ((23, 33, 40, 3), 3, 8, 1, SAME),
    "strided": ((12, 13, 16, 8), 3, 16, 2, SAME),
    "strided 7 × 7": ((2, 21, 18, 3), 7, 8, 2, ((3, 3), (3, 3))),
    "wide and strided, in blocks": ((23, 13, 16, 96), 3, 20, 2, SAME),
    "1 × 1": ((3, 7, 8, 16), 1, 20, 1, VALID),
    "strided 1 × 1": ((3, 7, 8, 16), 1, 32, 2, VALID),
}


def exact(x, kernel, stride, padding, dy=None):
    """The output, and with `dy` the two gradients."""
    padded = np.pad(np.float64(x), ((0, 0), *padding, (0, 0)))
    height, width = (side - len(kernel) + 1 for side in padded.shape[1:3])
    y, dx, dkernel = 0, np.zeros_like(padded), np.zeros(kernel.shape)
    for i, j in itertools.product(range(len(kernel)), repeat=2):
        tap = np.s_[:, i : i + height : stride, j : j + width : stride]
        y += padded[tap] @ kernel[i, j]
        if dy is not None:
            dx[tap] += np.float64(dy) @ kernel[i, j].T
            dkernel[i, j] = np.tensordot(padded[tap], dy, ([0, 1, 2], [0, 1, 2]))
    (top, _), (left, _) = padding
    return y, dx[:, top : top + x.shape[1], left : left + x.shape[2]], dkernel


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", LAYERS)
def test_the_output_and_both_gradients_are_exact_to_rounding(name):
    shape, size, outputs, stride, padding = LAYERS[name]
    x, kernel = normal(0, *shape), normal(1, size, size, shape[-1], outputs)
    dy = normal(2, *exact(x, kernel, stride, padding)[0].shape)

    def results(x, kernel, dy):
        y, pullback = jax.vjp(lambda *both: convolve(*both, stride, padding), x, kernel)
        return y, *pullback(dy)

    found = jax.jit(results)(x, kernel, dy)
    for pair in zip(found, exact(x, kernel, stride, padding, dy), strict=True):
        assert_close(*pair)


@pytest.mark.parametrize(("channels", "stride"), [(64, 1), (16, 2)])
def test_forward_mode_derivatives_can_be_mapped(channels, stride):
    (x, *directions), kernel = normal(0, 3, 4, 16, 16, channels), normal(1, 3, 3, channels, 64)

    def derivative(direction):
        return jax.jvp(lambda x: convolve(x, kernel, stride, SAME), (x,), (direction,))[1]

    found = jax.jit(jax.vmap(derivative))(np.stack(directions))
    assert_close(found, [exact(direction, kernel, stride, SAME)[0] for direction in directions])


@pytest.mark.parametrize(("channels", "stride"), [(16, 1), (3, 2)])
def test_second_derivatives_can_be_mapped(channels, stride):
    (x, *directions), kernel = normal(0, 3, 2, 9, 8, channels), normal(1, 3, 3, channels, 16)

    def curvature(direction):
        slope = jax.grad(lambda x: jnp.sum(convolve(x, kernel, stride, SAME) ** 2) / 2)
        return jax.grad(lambda x: jnp.vdot(slope(x), direction))(x)

    def expected(direction):
        return exact(x, kernel, stride, SAME, exact(direction, kernel, stride, SAME)[0])[1]

    found = jax.jit(jax.vmap(curvature))(np.stack(directions))
    assert_close(found, [expected(direction) for direction in directions])


@pytest.mark.parametrize(("channels", "stride"), [(16, 1), (3, 2)])
def test_a_mapped_convolution_has_gradients_and_so_has_its_derivative(channels, stride):
    images, kernel = normal(0, 3, 2, 9, 8, channels), normal(1, 3, 3, channels, 16)
    every = images.reshape(-1, *images.shape[2:])
    _, _, expected = exact(every, kernel, stride, SAME, exact(every, kernel, stride, SAME)[0])

    def output(x, kernel):
        return convolve(x, kernel, stride, SAME)

    def derivative(x, kernel):
        return jax.jvp(lambda x: output(x, kernel), (x,), (x,))[1]

    for function in output, derivative:
        mapped = jax.vmap(function, (0, None))
        slope = jax.grad(lambda kernel, f=mapped: jnp.sum(f(images, kernel) ** 2) / 2)
        assert_close(jax.jit(slope)(kernel), expected)


@pytest.mark.parametrize(
    "backbone", [SpeedNet(width=2), ResNet(width=4)], ids=["speed", "residual"]
)
def test_a_whole_backbone_has_the_same_derivative_in_forward_and_reverse_mode(backbone):
    x, direction = normal(0, 2, 2, 20, 20, 3)
    shapes = jax.eval_shape(backbone.init, jax.random.key(0), x)
    variables = jax.tree.map(lambda leaf: normal(1, *leaf.shape) / 4, shapes)
    variables["batch_stats"] = jax.tree.map(np.abs, variables["batch_stats"])

    def score(x):
        return backbone.apply(variables, x).sum()

    forward = jax.jit(lambda x: jax.jvp(score, (x,), (direction,))[1])(x)
    reverse = np.vdot(np.float64(jax.jit(jax.grad(score))(x)), direction)
    assert reverse and forward == pytest.approx(reverse, rel=1e-4)


def test_several_kernels_can_be_mapped_over_one_batch():
    x, kernels = normal(0, 2, 9, 8, 16), normal(1, 2, 3, 3, 16, 16)

    def loss(kernels):
        return jnp.sum(jax.vmap(lambda kernel: convolve(x, kernel, 1, SAME))(kernels) ** 2) / 2

    expected = [exact(x, each, 1, SAME, exact(x, each, 1, SAME)[0])[2] for each in kernels]
    assert_close(jax.jit(jax.grad(loss))(kernels), expected)


def test_an_explicitly_sharded_batch_is_convolved_and_pooled():
    x, kernel = normal(0, 4, 9, 8, 16), normal(1, 3, 3, 16, 16)
    mesh = jax.make_mesh((2,), ("batch",), (jax.sharding.AxisType.Explicit,))

    @jax.jit
    @jax.grad
    def slope(x):
        return max_pool(overlapping_max_pool(convolve(x, kernel, 1, SAME))).sum()

    with jax.set_mesh(mesh):
        found = slope(jax.device_put(x, jax.P("batch")))
    assert_close(found, np.asarray(slope(x)))


@pytest.mark.parametrize(("channels", "stride"), [(16, 1), (3, 2)])
@pytest.mark.parametrize(("batch", "outputs"), [("devices", None), (None, "devices")])
def test_shard_map_may_split_the_batch_or_the_kernel(channels, stride, batch, outputs):
    x, kernel = normal(0, 4, 9, 8, channels), normal(1, 3, 3, channels, 32)
    output = jax.shard_map(
        lambda *both: convolve(*both, stride, SAME),
        mesh=jax.sharding.Mesh(jax.devices()[:2], ("devices",)),
        in_specs=(jax.P(batch), jax.P(None, None, None, outputs)),
        out_specs=jax.P(batch, None, None, outputs),
    )
    found = jax.jit(jax.grad(lambda *both: jnp.sum(output(*both) ** 2) / 2, (0, 1)))(x, kernel)
    _, *expected = exact(x, kernel, stride, SAME, exact(x, kernel, stride, SAME)[0])
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize(("platform", "convolutions"), [("cpu", 0), ("cuda", 3), ("tpu", 3)])
def test_accelerators_get_plain_convolutions(platform, convolutions):
    def loss(x, kernel):
        return jnp.sum(convolve(x, kernel, 1, SAME) ** 2)

    traced = jax.jit(jax.grad(loss, (0, 1))).trace(
        normal(0, 8, 16, 16, 64), normal(1, 3, 3, 64, 64)
    )
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert program.count("stablehlo.convolution") == convolutions
    assert bool(re.search("stablehlo.(while|dot_general)", program)) == (platform == "cpu")


def test_a_small_map_avoids_xlas_convolution_and_an_accelerator_traces_nothing_else(monkeypatch):
    def program(side):
        return str(
            jax.make_jaxpr(lambda x, w: convolve(x, w, 2, SAME))(normal(0, 3, side, side, 16), w)
        )

    w = normal(1, 3, 3, 16, 16)
    assert [program(side).count("conv_general_dilated") for side in (2, 3)] == [1, 2]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert "platform_index" not in program(5)
