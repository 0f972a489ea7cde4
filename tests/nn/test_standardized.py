import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from hyperjax.nn import Standardize, StandardizedMLR, standard_norm
from hyperjax.optim import OnBall, riemannian_adam

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
RANDOM = np.random.default_rng(0)
FEATURES = np.float32(RANDOM.normal(size=(12, 4)) * np.arange(1, 13)[:, None] ** 2 + 30)
LABELS = np.arange(12) % 3


def in_training(module, variables, *inputs, **options):
    apply = functools.partial(module.apply, train=True, mutable="batch_stats", **options)
    return jax.jit(apply)(variables, *inputs)


def papers_logits(x, p, a, c):
    """Guo et al.'s Eq. 6 in float64, for normals `a` that are given at the origin."""
    x, p = x[:, None], -p[None]
    px, pp, xx = ((u * v).sum(-1, keepdims=True) for u, v in ((p, x), (p, p), (x, x)))
    z = ((1 + 2 * c * px + c * xx) * p + (1 - c * pp) * x) / (1 + 2 * c * px + c**2 * pp * xx)
    length = np.linalg.norm(a, axis=-1)
    sinh = 2 * c**0.5 * (z * a).sum(-1) / ((1 - c * (z * z).sum(-1)) * length)
    return 2 * length * np.arcsinh(sinh) / c**0.5


@pytest.mark.parametrize(("c", "r", "learned"), [(1, 1, None), (4, 0.25, None), (0.5, 1, 0.8)])
def test_it_is_the_papers_head_on_standardised_features(c, r, learned):
    head, s = StandardizedMLR(3, c, r), 0.6 * np.tanh(c**0.5 * r) / c**0.5
    p, a = np.float32(np.random.default_rng(1).uniform(-0.5, 0.5, (2, 3, 4)))
    params = {"head": {"p": OnBall(p, c * s**2), "a": a}, "gain": {"theta": np.float32(1.5)}}
    logits, _ = in_training(head, {"params": params}, FEATURES, learned)

    v = np.float64(FEATURES) - np.float64(FEATURES).mean(0)
    v *= s / np.sqrt((v**2).sum(-1).mean())
    norms, now = np.linalg.norm(v, axis=-1, keepdims=True), learned or c
    assert 0 < np.mean(norms > r) < 0.5
    x = v / norms * np.tanh(now**0.5 * np.minimum(norms, r)) / now**0.5
    expected = papers_logits(x, p * s * (c / now) ** 0.5, a, now) * np.exp(1.5 / 5) / s
    assert_allclose(logits, expected, rtol=2e-5, atol=2e-6)


@functools.partial(jax.jit, static_argnums=0)
def losses(head, features):
    variables, optimiser = head.init(KEY, features, train=False), riemannian_adam(0.15)

    def loss(params):
        logits, _ = in_training(head, variables | {"params": params}, features)
        return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS).mean()

    def step(carried, _):
        value, gradients = jax.value_and_grad(loss)(carried[0])
        updates, state = optimiser.update(gradients, carried[1], carried[0])
        return (optax.apply_updates(carried[0], updates), state), value

    first = variables["params"], optimiser.init(variables["params"])
    return jax.lax.scan(step, first, length=20)[1]


def test_training_depends_on_root_c_times_r_and_not_on_the_features_units():
    expected = losses(StandardizedMLR(3, 1, 2), FEATURES)
    assert expected[-1] < expected[0]
    assert_allclose(losses(StandardizedMLR(3, 16, 0.5), FEATURES / 1000 + 2), expected, rtol=1e-3)


def test_the_norm_is_continuous_at_no_curvature_and_at_no_clipping():
    assert standard_norm(1e-12, 3) == pytest.approx(standard_norm(0, 3))
    assert standard_norm(2, 100) == pytest.approx(standard_norm(2, None))


def test_the_first_batch_sets_the_running_averages_and_later_ones_move_them():
    layer = Standardize()
    trained, first = in_training(layer, layer.init(KEY, FEATURES, True), FEATURES)
    assert_allclose(layer.apply(first, FEATURES, False), trained, atol=1e-6)
    _, second = in_training(layer, first, 2 * FEATURES)
    scale = np.sqrt(np.float64(FEATURES).var(0).sum())
    assert_allclose(second["batch_stats"]["mean"], 1.2 * FEATURES.mean(0), rtol=1e-5)
    assert_allclose(second["batch_stats"]["scale"], np.full(4, 1.2 * scale), rtol=1e-5)


def test_the_statistics_are_over_all_devices_and_leave_out_padding():
    def standardize(x, mask):
        return Standardize().apply({}, x, True, "devices", mask, mutable="batch_stats")[0]

    mask = np.arange(12) < 7
    padded = np.where(mask[:, None], FEATURES, 1e6).reshape(4, 3, 4)
    found = jax.pmap(standardize, "devices")(padded, mask.reshape(4, 3))
    centred = np.float64(FEATURES[:7]) - np.float64(FEATURES[:7]).mean(0)
    expected = centred / np.sqrt((centred**2).sum(-1).mean())
    assert_allclose(np.reshape(found, (12, 4))[:7], expected, atol=1e-6)


def test_equal_rows_have_a_finite_gradient():
    def total(x):
        return jnp.sin(in_training(Standardize(), {}, x)[0]).sum()

    assert np.isfinite(jax.grad(total)(jnp.ones((4, 3)))).all()
