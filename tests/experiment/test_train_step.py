import dataclasses

import jax
import numpy as np
import optax
import pytest
from scipy.special import log_softmax, softmax

from examples.self_distillation import SelfDistillation
from hyperjax.config import default_config, override
from hyperjax.data import Batch
from hyperjax.experiment import Classification, State
from hyperjax.experiment.task import task_of
from hyperjax.models import Network, Outputs
from hyperjax.models.layers import Flatten
from hyperjax.nn import PoincareMLR
from hyperjax.parallel import AXIS

pytestmark = pytest.mark.usefixtures("quick_compilation")

NETWORK = Network(Flatten(), PoincareMLR(3))
IMAGES = np.random.default_rng(0).random((2, 2, 2, 1), np.float32)
logits_of = jax.jit(lambda variables, images: NETWORK.apply(variables, images).logits)


@pytest.fixture(scope="module")
def variables():
    return [jax.jit(NETWORK.init)(jax.random.key(seed), IMAGES) for seed in (1, 2)]


def one_step(kind, settings, variables, average=None, number=0, **batch):
    planned = {"network": NETWORK, "optimizer": optax.sgd(0.5), "class_counts": np.ones(2)}
    task = task_of(override(default_config(), settings), for_training=True)
    task = kind(**{f.name: getattr(task, f.name) for f in dataclasses.fields(task)} | planned)
    state = State.first(jax.random.key(0), variables, task.optimizer, averaged=False)
    state = state._replace(step=np.int32(number), average=average)
    batch = Batch(IMAGES, np.array([0, 1]), jax.random.split(jax.random.key(2)), **batch)
    update = jax.vmap(task.update, None, axis_name=AXIS, axis_size=1)
    return jax.tree.map(lambda x: np.asarray(x)[0], jax.jit(update)(state, batch))


def cross_entropy(logits, targets):
    return pytest.approx(-np.sum(targets * log_softmax(logits, -1)) / 2, rel=1e-6)


def test_a_patch_takes_its_fraction_of_the_smoothed_label(variables):
    patches = np.array([2, 0]), np.float32([0.25, 0.75])
    settings = {"train.label_smoothing": 0.3}
    _, metrics = one_step(Classification, settings, variables[0], patches=patches)
    logits = logits_of(variables[0], IMAGES)
    targets = 0.7 * np.array([[0.75, 0, 0.25], [0.75, 0.25, 0]]) + 0.1
    assert metrics["loss"] == cross_entropy(logits, targets)
    assert metrics["accuracy"] == np.mean(logits.argmax(-1) == 0)  # the larger fraction counts


@pytest.mark.parametrize(("number", "decay"), [(1, 1 / 11), (1000, 0.9)])
def test_the_average_trails_the_weights_and_soon_forgets_the_first_ones(variables, number, decay):
    state, metrics = one_step(Classification, {"train.average_decay": 0.9}, *variables, number)
    before, old, new, average = (
        each["params"]["head"]["a"] for each in (*variables, state.variables, state.weights)
    )
    assert 0 < np.linalg.norm(new - before) <= 0.5 * metrics["gradient_norm"]
    np.testing.assert_allclose(average, decay * old + (1 - decay) * new, rtol=1e-5)


def test_the_example_learns_from_the_average_on_a_second_view(variables):
    settings = {"train.average_decay": 0.9, "train.steps": 10}
    _, metrics = one_step(SelfDistillation, settings, *variables, number=4)
    teacher = softmax(logits_of(variables[1], IMAGES[:, :, ::-1]), -1)
    targets = 0.8 * np.eye(3)[:2] + 0.2 * teacher
    assert metrics["loss"] == cross_entropy(logits_of(variables[0], IMAGES), targets)


def test_taking_turns_is_the_mean_loss_of_the_episodes_rotations():
    def loss(points, take_turns):
        keys = {"task": "fewshot", "fewshot.train_way": 3, "fewshot.shot": 2, "fewshot.queries": 2}
        config = override(default_config(), keys | {"fewshot.take_turns": take_turns})
        task = task_of(config, for_training=True)
        task = dataclasses.replace(task, with_gain=lambda logits, *inputs: logits(*inputs))
        rows = points.reshape(12, 2)
        return task.loss(Outputs(None, rows, rows), Batch(None, None, None), 1.0)[0]

    points, loss = (
        np.random.default_rng(0).uniform(-0.5, 0.5, (3, 4, 2)),
        jax.jit(loss, static_argnums=1),
    )
    each = [float(loss(np.roll(points, turn, 1), False)) for turn in range(4)]
    assert float(loss(points, True)) == pytest.approx(np.mean(each), rel=1e-5) != each[0]
