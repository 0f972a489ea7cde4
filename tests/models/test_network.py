import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hyperjax.manifolds import poincare
from hyperjax.models import LeNet, Network, Training, prototype_logits
from hyperjax.models.prototypes import Prototypes
from hyperjax.nn import PoincareMLR

pytestmark = pytest.mark.usefixtures("quick_compilation")

BRIGHTNESS = np.logspace(-2, 1.5, 6).reshape(-1, 1, 1, 1)
IMAGES = np.float32(np.random.default_rng(0).random((6, 16, 16, 1)) * BRIGHTNESS)
TRAINING = Training(jax.random.split(jax.random.key(2), 6))


class Linear(nn.Module):
    @nn.compact
    def __call__(self, images):
        return images[:, 0, :5, 0] @ self.param("kernel", lambda key: jnp.eye(5) - 0.3)


def initialised(**fields):
    network = Network(Linear(), PoincareMLR(3, fields.get("c") or 1.0, None), **fields)
    return network, jax.jit(network.init)(jax.random.key(0), IMAGES)


def textbook_logits(features, p, a, c, r):
    """Eq. 14, Eq. 4 and Eq. 6 of the paper, one after another, in float64."""
    norm = np.linalg.norm(features, axis=-1, keepdims=True)
    x = (np.tanh(c**0.5 * np.minimum(norm, r)) * features / (c**0.5 * norm))[:, None]
    xx, pp, px = (x * x).sum(-1), (p * p).sum(-1), -(p * x).sum(-1)
    z = (1 + 2 * c * px + c * xx)[..., None] * -p + (1 - c * pp)[..., None] * x
    z /= (1 + 2 * c * px + c**2 * pp * xx)[..., None]
    a = (1 - c * pp)[:, None] * a
    length = np.linalg.norm(a, axis=-1)
    sinh = 2 * c**0.5 * (z * a).sum(-1) / ((1 - c * (z * z).sum(-1)) * length)
    return 2 / (1 - c * pp) * length / c**0.5 * np.arcsinh(sinh), x[:, 0]


def test_the_fused_head_equals_clip_then_expmap0_then_mlr():
    network, variables = initialised(c=0.7, clip_radius=1.5)
    logits, features, embeddings = jax.jit(network.apply)(variables, IMAGES)
    norms = np.linalg.norm(features, axis=-1)
    assert norms.min() < 1.5 < norms.max()
    head = variables["params"]["head"]
    arrays = (np.float64(x) for x in (features, head["p"].value, head["a"]))
    expected = textbook_logits(*arrays, c=0.7, r=1.5)
    chex.assert_trees_all_close((logits, embeddings), expected, atol=2e-6)


def test_eq_8_scales_the_backbones_gradient_in_training_only():
    network, variables = initialised(riemannian_gradient=True)

    def gradient(network, training):
        def loss(variables):  # on an image whose feature is clipped
            return network.apply(variables, IMAGES[-1:], training).logits[0, 0]

        return jax.jit(jax.grad(loss))(variables)["params"]

    true = gradient(network.clone(riemannian_gradient=False), TRAINING)
    chex.assert_trees_all_close(gradient(network, None), true)
    factor = (1 - np.tanh(1) ** 2) ** 2 / 4
    scaled = true | {"backbone": jax.tree.map(lambda x: factor * x, true["backbone"])}
    chex.assert_trees_all_close(gradient(network, TRAINING), scaled, atol=1e-7, rtol=1e-5)


def test_the_sphere_lengthens_short_features_too():
    network, variables = initialised(c=None, sphere=True, clip_radius=2.0)
    embeddings = jax.jit(network.apply)(variables, IMAGES).embeddings
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=-1), 2, rtol=1e-6)


def test_a_bfloat16_backbone_leaves_parameters_and_geometry_in_float32():
    network = Network(LeNet(5, jnp.bfloat16), PoincareMLR(3))
    outputs = jax.eval_shape(network.init_with_output, jax.random.key(0), IMAGES)
    assert {leaf.dtype for leaf in jax.tree.leaves(outputs)} == {np.dtype("float32")}


def test_prototypes_are_midpoints_on_the_ball_and_means_off_it():
    episode = jnp.array([[[0, 0], [0.8, 0], [0.5, 0]], [[0, 0.2], [0, 0.2], [0, 0]]])
    hyperbolic = prototype_logits(episode, shot=2, c=1.0, temperature=0.5)
    between = poincare.dist(episode[0, 2], episode[1, 0], 1.0)
    distances = [[[0, between]], [[np.log(3), np.log(1.5)]]]
    np.testing.assert_allclose(hyperbolic, -2 * np.array(distances), atol=1e-6)
    euclidean = prototype_logits(episode, shot=2, c=None, temperature=1.0)
    np.testing.assert_allclose(euclidean, [[[-0.01, -0.29]], [[-0.16, -0.04]]], atol=1e-6)


@pytest.mark.parametrize("c", [0.0, 0.5])
def test_learned_prototypes_score_by_distance(c):
    """Along one diameter, points are twice as far apart as their tangents, at any c."""
    variables = {"params": {"tangents": np.float32([[0.5, 0], [-1, 0]])}}
    logits = jax.jit(Prototypes(2, c, 0.25).apply)(variables, np.float32([[1, 0]]))
    np.testing.assert_allclose(logits, [[-4, -16]], rtol=1e-5)


@pytest.mark.parametrize("c", [None, 1.0])
def test_a_query_on_its_prototype_has_a_finite_gradient(c):
    episode = jnp.full((2, 2, 3), 0.1)
    gradient = jax.jit(jax.grad(lambda x: prototype_logits(x, 1, c, 1.0).sum()))(episode)
    chex.assert_tree_all_finite(gradient)
