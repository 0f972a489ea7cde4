import chex
import jax
import numpy as np
import pytest

from hyperjax.config import default_config, override
from hyperjax.configs import ONE_OPTIMIZER
from hyperjax.experiment.optimizer import describe, groups, optimizer
from hyperjax.optim import OnBall
from hyperjax.training.schedules import schedule


@pytest.mark.parametrize(
    ("kind", "warmup", "rates"),
    [
        ("cosine", 0.0, {0: 1, 50: 0.5, 100: 0}),
        ("cosine", 0.2, {0: 0, 10: 0.5, 20: 1, 60: 0.5}),
        ("linear", 0.0, {0: 1, 25: 0.75, 100: 0}),
        ("linear", 0.2, {0: 0, 5: 0.25, 20: 1, 40: 0.75, 100: 0}),
        ("constant", 0.0, {0: 1, 99: 1}),
        ("step", 0.1, {5: 0.5, 29: 1, 30: 0.1, 60: 0.01, 99: 0.001}),
    ],
)
def test_schedules(kind, warmup, rates):
    rate = schedule(kind, 1.0, 100, warmup=warmup, decay_every=0.3, decay_factor=0.1)
    np.testing.assert_allclose([rate(step) for step in rates], list(rates.values()), atol=1e-6)


PARAMS = {
    "backbone": {"dense": np.ones((1, 1)), "kernel": np.ones((1, 1, 1, 1))},
    "gain": {"theta": np.ones(())},
    "head": {"a": np.ones(2), "p": OnBall(np.zeros(1), 0.0)},
    "projection": {"bias": np.ones(1), "kernel": np.ones((1, 1))},
}


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        ({}, [1, 1, 1, 1, 1, 1, 1]),
        ({"backbone": 2, "head": 3}, [2, 2, 3, 3, 3, 1, 1]),
        ({"backbone": 2, "head": 3, "filters": 4, "ball": 5}, [2, 4, 3, 3, 5, 1, 1]),
    ],
)
def test_each_parameter_steps_at_the_rate_of_its_narrowest_group(rates, expected):
    keys = {"train.learning_rate": 1.0, "train.momentum": 0.0, "train.weight_decay": 0.0}
    keys |= {f"train.groups.{name}.learning_rate": rate for name, rate in rates.items()}
    config = override(default_config(), ONE_OPTIMIZER | keys)
    sgd = optimizer(config, groups(config, PARAMS), 10)
    updates, _ = sgd.update(jax.tree.map(np.ones_like, PARAMS), sgd.init(PARAMS), PARAMS)
    steps = [-np.mean(leaf) for leaf in jax.tree.leaves(updates)]
    steps[4] *= 4  # A Riemannian gradient at the origin is a quarter of the Euclidean one.
    np.testing.assert_allclose(steps, expected, rtol=1e-6)


def test_the_table_shows_what_each_group_trains_with():
    keys = {"train.optimizer": "muon", "train.groups.backbone.learning_rate": 0.02}
    lines = describe(groups(override(default_config(), keys), PARAMS)).splitlines()
    assert [line.split() for line in lines[3:]] == [
        ["rest", "1", "sgd", "0.1", "0.0005", "train.learning_rate"],
        ["backbone", "1", "sgd", "0.02", "0.0005", "train.groups.backbone.learning_rate"],
        ["filters", "2", "muon", "0.18", "0", "train.groups.filters.learning_rate"],
        ["head", "3", "adam", "0.15", "0", "train.groups.head.learning_rate"],
        ["ball", "1", "adam", "0.5", "0", "train.groups.ball.learning_rate"],
    ]


def test_muon_trains_a_projection_that_follows_no_trained_backbone():
    config = override(default_config(), {"train.optimizer": "muon"})
    params = {"projection": {"kernel": np.eye(2, dtype=np.float32)}}
    muon = optimizer(config, groups(config, params), 10)
    small, large = (
        muon.update({"projection": {"kernel": size * np.eye(2)}}, muon.init(params), params)[0]
        for size in (1, 1000)
    )
    assert (small["projection"]["kernel"].diagonal() < 0).all()
    chex.assert_trees_all_close(small, large, rtol=1e-5)  # unlike SGD's steps
