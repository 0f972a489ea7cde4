import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

from hyperjax.manifolds import lorentz, poincare
from hyperjax.nn import (
    BusemannMLR,
    Curvature,
    FromBall,
    LorentzMLR,
    MobiusDense,
    PoincareMLR,
    ToBall,
)
from hyperjax.optim import OnBall, riemannian_adam

pytestmark = pytest.mark.usefixtures("quick_compilation")

KEY = jax.random.key(0)
FEATURES = np.float32(np.random.default_rng(0).normal(size=(6, 4)) * np.arange(6)[:, None] / 4)


def random_params(layer):
    """Parameters of the layer's shapes, with none at a special value such as 0."""
    rng, shapes = np.random.default_rng(1), jax.eval_shape(layer.init, KEY, FEATURES)
    return jax.tree.map(lambda leaf: np.float32(rng.uniform(-0.3, 0.3, leaf.shape)), shapes)


def poincare_logits(x, c, p, a):
    distances = poincare.dist_to_hyperplane(x[:, None], p.value * (p.c / c) ** 0.5, a, c)
    return 2 * jnp.linalg.norm(a, axis=1) * distances


def lorentz_logits(x, c, a, offset):
    return lorentz.mlr_logits(lorentz.from_poincare(x, c), a, offset, c)


def busemann_logits(x, c, ideals, log_scale, bias):
    return bias - jnp.exp(log_scale) * poincare.busemann(x[:, None], ideals, c)


@pytest.mark.parametrize(
    ("kind", "logits"),
    [(PoincareMLR, poincare_logits), (LorentzMLR, lorentz_logits), (BusemannMLR, busemann_logits)],
)
def test_heads_classify_the_clipped_point_at_the_current_curvature(kind, logits):
    head = kind(3, c=0.5, clip_radius=0.8)
    params = random_params(head)
    x = poincare.expmap0(poincare.clip(FEATURES, 0.8), 2.0)
    expected = jax.jit(lambda: logits(x, 2.0, **params["params"]))()
    assert_allclose(jax.jit(head.apply)(params, FEATURES, 2.0), expected, atol=2e-6)
    half = jax.eval_shape(head.apply, params, jnp.zeros((2, 5, 4), jnp.bfloat16))
    assert (half.shape, half.dtype) == ((2, 5, 3), jnp.float32)


@pytest.mark.parametrize("kind", [PoincareMLR, LorentzMLR, BusemannMLR])
def test_unclipped_heads_have_gradients_for_features_of_any_length(kind):
    head = kind(3, clip_radius=None)
    features = FEATURES * np.float32([[0], [1e-25], [1], [20], [1e3], [1e25]])
    gradient = jax.jit(jax.grad(lambda *arguments: head.apply(*arguments).sum(), (0, 1)))
    of_params, of_features = gradient(random_params(head), features)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(of_params))
    assert (np.linalg.norm(of_features, axis=1) > 1e-2).all()


@pytest.mark.parametrize("kind", [PoincareMLR, LorentzMLR, BusemannMLR, MobiusDense])
def test_a_layer_has_gradients_for_a_batch_that_is_sharded_over_an_explicit_axis(kind):
    layer, params = kind(3), random_params(kind(3))
    with jax.set_mesh(
        jax.make_mesh((2,), ("batch",), axis_types=(jax.sharding.AxisType.Explicit,))
    ):
        gradient = jax.grad(lambda *arguments: layer.apply(*arguments).sum(), (0, 1))
        _, result = jax.eval_shape(gradient, params, jax.device_put(FEATURES, jax.P("batch")))
    assert result.sharding.spec[0] == "batch"


def test_the_riemannian_gradient_rescales_only_the_features_gradient():
    def gradients(switch):
        head = PoincareMLR(3, riemannian_gradient=switch)
        total = jax.grad(lambda *arguments: head.apply(*arguments).sum(), (0, 1))
        return jax.jit(total)(random_params(head), FEATURES)

    (params, plain), (same, scaled) = gradients(False), gradients(True)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5), params, same)
    factor = np.cosh(np.linalg.norm(FEATURES, axis=1, keepdims=True).clip(max=1)) ** -4 / 4
    assert_allclose(scaled, factor * plain, atol=1e-6)


def test_hyperplanes_start_well_inside_a_small_ball():
    p = jax.jit(PoincareMLR(50, c=400.0).init)(KEY, FEATURES[:, :1])["params"]["p"]
    assert p.c == 400 and 20 * np.abs(p.value).max() < 0.77


def test_mobius_dense_between_the_maps():
    dense = MobiusDense(3, c=0.5)
    params = random_params(dense)
    kernel, bias = params["params"]["kernel"], params["params"]["bias"]
    assert isinstance(bias, OnBall)

    @jax.jit
    def both():
        y = dense.apply(params, ToBall(0.5, clip_radius=None).apply({}, FEATURES / 2))
        without_bias = poincare.gyration(y, bias.value, bias.value, 0.5)
        return FromBall(0.5).apply({}, poincare.mobius_add(y, -without_bias, 0.5))

    assert_allclose(both(), FEATURES / 2 @ kernel, atol=2e-6)


def test_points_stay_inside_while_a_learned_curvature_grows():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, features):
            c = Curvature(0.5)()
            return PoincareMLR(3, c=0.5)(features, c), c

    model, optimiser = Model(), riemannian_adam(0.1)

    def loss(params):
        logits, c = model.apply(params, FEATURES)
        fit = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.arange(6) % 3).mean()
        return fit - jnp.log(c), (fit, c)

    @jax.jit
    def step(params, state):
        gradients, measures = jax.grad(loss, has_aux=True)(params)
        updates, state = optimiser.update(gradients, state, params)
        return optax.apply_updates(params, updates), state, measures

    params = jax.jit(model.init)(KEY, FEATURES)
    params, state, (first_fit, first_c) = step(params, optimiser.init(params))
    for _ in range(40):
        params, state, (fit, c) = step(params, state)
    assert first_c == 0.5 and c > 10 and fit < first_fit
    # In its own coordinates, a hyperplane's point is far outside the ball for this c.
    assert c * np.sum(params["params"]["PoincareMLR_0"]["p"].value ** 2, axis=1).max() > 1


@pytest.mark.parametrize(
    ("layer", "arguments", "message"),
    [
        (Curvature(0.0), (), "start above 0"),
        (PoincareMLR(3, c=-1.0), (FEATURES,), "at least 0"),
        (PoincareMLR(3, c=0.0), (FEATURES, 1.0), "field c above 0"),
        (ToBall(clip_radius=0.0), (FEATURES,), "clip_radius"),
    ],
)
def test_mistakes_are_named(layer, arguments, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda: layer.init(KEY, *arguments))
