import jax
import numpy as np
import optax
import pytest

from hyperjax.experiment.optimizer import by_group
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


@pytest.mark.parametrize(
    ("narrower", "expected"), [({}, [1, 1, 2, 2, 2]), ({"filters": 3, "ball": 4}, [1, 3, 2, 4, 3])]
)
def test_each_parameter_goes_to_its_narrowest_group(narrower, expected):
    params = {
        "backbone": {"dense": np.ones((1, 1)), "kernel": np.ones((1, 1, 1, 1))},
        "head": {"a": np.ones(1), "p": OnBall(np.ones(1), 0.1)},
        "projection": {"kernel": np.ones((1, 1))},
    }
    factors = {"backbone": 1, "rest": 2} | narrower
    optimizer = by_group({name: optax.scale(factor) for name, factor in factors.items()})
    updates, _ = optimizer.update(params, optimizer.init(params), params)
    assert [leaf.item() for leaf in jax.tree.leaves(updates)] == expected
