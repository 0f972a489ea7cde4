import numpy as np
import optax
import pytest

from hyperjax.training.optimizers import schedule, with_backbone_rate


@pytest.mark.parametrize(
    ("kind", "warmup", "rates"),
    [
        ("cosine", 0.0, {0: 1, 50: 0.5, 100: 0}),
        ("cosine", 0.2, {0: 0, 10: 0.5, 20: 1, 60: 0.5}),
        ("constant", 0.0, {0: 1, 99: 1}),
        ("step", 0.1, {5: 0.5, 29: 1, 30: 0.1, 60: 0.01, 99: 0.001}),
    ],
)
def test_schedules(kind, warmup, rates):
    rate = schedule(kind, 1.0, 100, warmup=warmup, decay_every=0.3, decay_factor=0.1)
    np.testing.assert_allclose([rate(step) for step in rates], list(rates.values()), atol=1e-6)


@pytest.mark.parametrize("scale", [0.0, 0.25])
def test_the_backbone_has_its_own_rate(scale):
    params = {"backbone": np.float32(1), "head": np.float32(1)}
    optimizer = with_backbone_rate(optax.sgd, lambda step: 2.0, scale)
    updates, _ = optimizer.update(params, optimizer.init(params), params)
    assert updates == {"backbone": -2 * scale, "head": -2}
