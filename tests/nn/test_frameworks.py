"""The layers and optimisers in NNX and Equinox, from checkpoints, and with plain Optax."""

import re
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import serialization
from numpy.testing import assert_allclose, assert_array_equal

from hyperjax.nn import FromBall, MobiusDense, PoincareMLR, ToBall
from hyperjax.optim import OnBall, riemannian_adam, riemannian_sgd

pytestmark = pytest.mark.usefixtures("quick_compilation")

PAGE = Path(__file__).parents[2] / "docs" / "frameworks.md"
LABELS = np.arange(6) % 3
FEATURES = np.float32(np.eye(3)[LABELS] + 0.5)
MODEL = nn.Sequential([ToBall(0.5), MobiusDense(2, 0.5), FromBall(0.5), PoincareMLR(3, 2.0)])


@pytest.fixture(scope="module")
def nnx():
    try:
        from flax import nnx
    except (ImportError, AttributeError) as error:
        pytest.skip(f"flax.nnx does not import with this JAX: {error}")
    return nnx


@pytest.fixture(scope="module")
def params():
    return jax.jit(MODEL.init)(jax.random.key(0), FEATURES)


def cross_entropy(logits):
    return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS).mean()


def train(params, optimiser, steps):
    """The parameters and the loss after each step, in Linen with Optax."""

    def step(carry, _):
        params, state = carry
        loss, slope = jax.value_and_grad(lambda p: cross_entropy(MODEL.apply(p, FEATURES)))(params)
        updates, state = optimiser.update(slope, state, params)
        return (optax.apply_updates(params, updates), state), (params, loss)

    return jax.lax.scan(step, (params, optimiser.init(params)), length=steps)[1]


def train_nnx(nnx, model, optimiser, loss, steps):
    optimiser = nnx.Optimizer(model, optimiser, wrt=nnx.Param)

    @nnx.jit
    def step(model, optimiser):
        value, gradients = nnx.value_and_grad(loss)(model)
        optimiser.update(model, gradients)
        return value

    return [step(model, optimiser) for _ in range(steps)]


@pytest.mark.parametrize("framework", ["Linen", "NNX", "Equinox"])
def test_the_example_in_the_docs_learns(framework, request):
    if framework == "NNX":
        request.getfixturevalue("nnx")
    if framework == "Equinox":
        pytest.importorskip("equinox")
    code = dict(re.findall(r"^## ([^\n]*)[^#]*?```python\n(.*?)```", PAGE.read_text(), re.M | re.S))
    names = {"__name__": __name__}
    exec(code["The data and the loss"] + code[framework], names)
    assert names["loss"] < 0.05


@pytest.mark.parametrize("mark_outside", [True, False])
def test_nnx_moves_points_along_geodesics(nnx, mark_outside):
    class Model(nnx.Module):
        def __init__(self):
            x = jnp.array([0, 0.45])
            self.p = nnx.data(OnBall(nnx.Param(x), 4) if mark_outside else nnx.Param(OnBall(x, 4)))

    def height(model):
        return jax.tree.leaves(nnx.state(model))[0][1]

    model = Model()
    losses = train_nnx(nnx, model, riemannian_adam(0.15), lambda model: -height(model), 3)
    assert_allclose(-losses[1], np.tanh(np.arctanh(0.9) + 0.15) / 2, 1e-5)
    assert -losses[2] < height(model) < 0.5


@pytest.mark.parametrize("optimiser", [riemannian_sgd(0.3, momentum=0.9), optax.adam(0.1)])
def test_bridged_layers_take_the_steps_of_linen(nnx, optimiser):
    model = nnx.bridge.ToNNX(MODEL, rngs=nnx.Rngs(0)).lazy_init(FEATURES)
    leaves = jax.tree.leaves(nnx.state(model, nnx.Param))
    shapes = jax.eval_shape(MODEL.init, jax.random.key(0), FEATURES)
    _, expected = train(jax.tree.unflatten(jax.tree.structure(shapes), leaves), optimiser, 4)
    losses = train_nnx(nnx, model, optimiser, lambda model: cross_entropy(model(FEATURES)), 4)
    assert_allclose(losses, expected, 1e-5)


def test_points_of_an_nnx_module_keep_their_mark_in_linen(nnx):
    class Model(nnx.Module):
        def __init__(self, rngs):
            self.p = nnx.data(OnBall(nnx.Param(jnp.full(2, 0.25)), 4))

        def __call__(self):
            return self.p.value[...].sum()

    model = nnx.bridge.to_linen(Model)
    params = model.init(jax.random.key(0))
    assert params["params"]["p"]["value"].c == 4
    assert model.apply(params) == 0.5


def test_weights_restored_without_a_target_give_the_same_outputs(params, tmp_path):
    params = jax.tree.map(lambda x: x + 0.1, params)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "weights", params)
        checkpointer.wait_until_finished()
        from_orbax = checkpointer.restore(tmp_path / "weights")
    expected = MODEL.apply(params, FEATURES)
    for restored in serialization.msgpack_restore(serialization.to_bytes(params)), from_orbax:
        assert list(restored["params"]["layers_3"]["p"]) == ["value"]
        assert_array_equal(MODEL.apply(restored, FEATURES), expected)


def test_plain_adam_learns_although_it_leaves_the_ball(params):
    history, losses = train(params, optax.adam(0.8), 150)
    for points in history["params"]["layers_1"]["bias"], history["params"]["layers_3"]["p"]:
        assert points.c * np.sum(points.value**2, axis=-1).max() > 1
    assert np.isfinite(losses).all() and losses[-1] < 0.01
