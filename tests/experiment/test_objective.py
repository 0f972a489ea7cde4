import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from hyperjax.config import default_config, override
from hyperjax.data import Batch
from hyperjax.experiment.objective import objective
from hyperjax.experiment.tasks.task import task_of
from hyperjax.models import LeNet, Network
from hyperjax.nn import PoincareMLR


def test_a_patch_takes_its_share_of_the_smoothed_label():
    network = Network(LeNet(4), PoincareMLR(3))
    task = task_of(override(default_config(), {"train.label_smoothing": 0.3}))
    images = jax.random.uniform(jax.random.key(0), (2, 28, 28, 1))
    variables = jax.jit(network.init)(jax.random.key(1), images)
    patches = np.array([2, 0]), np.float32([0.25, 0.75])
    batch = Batch(images, np.array([0, 1]), jax.random.split(jax.random.key(2)), patches=patches)

    value, (_, metrics) = jax.jit(objective(task, network, 2))(variables, batch)
    logits = jax.jit(network.apply)(variables, images).logits
    targets = 0.7 * np.array([[0.75, 0, 0.25], [0.75, 0.25, 0]]) + 0.1
    assert value == pytest.approx(-np.sum(targets * log_softmax(logits, -1)) / 2, rel=1e-6)
    assert metrics["accuracy"] == np.mean(logits.argmax(-1) == 0)  # the larger share counts
