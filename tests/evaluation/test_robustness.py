import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

from hyperjax.errors import UserError
from hyperjax.evaluation import robustness
from hyperjax.evaluation.attacks import FGSM, PGD, MarginPGD, Square
from hyperjax.evaluation.robustness import Attacker, Budget, evaluate_attacks

pytestmark = pytest.mark.usefixtures("quick_compilation")

EPSILONS = (0.01, 0.03, 0.08)
RNG = np.random.default_rng(0)
IMAGES = RNG.integers(0, 256, (37, 4, 3, 2), np.uint8)
WEIGHTS = RNG.normal(size=(24, 3)).astype(np.float32)


def linear(weights, images):
    return (images.reshape(len(images), -1) - 0.5) @ weights


def labels_for(weights):
    """The model's own answers, but for two that it gets wrong."""
    labels = linear(weights, IMAGES / 255).argmax(-1)
    labels[:2] = (labels[:2] + 1) % weights.shape[1]
    return labels


def exact_survivors(weights, labels):
    """A linear model's worst image for each rival class is a known corner of the box."""
    pixels = IMAGES.reshape(len(IMAGES), 1, -1, 1) / 255
    lead = (weights - weights.T[labels][..., None])[:, None]
    worst = np.clip(pixels + np.reshape(EPSILONS, (-1, 1, 1)) * np.sign(lead), 0, 1)
    return (((worst - 0.5) * lead).sum(2) <= 0).all(-1)


def survivors(model, attack, labels, **options):
    attacker = Attacker(model, EPSILONS, **options)
    return attacker.survivors(attack, attacker.aim(IMAGES, labels))


@pytest.mark.parametrize("attack", [FGSM, PGD(8), MarginPGD(8), Square(400)], ids=repr)
def test_each_attack_finds_the_exact_answer_for_two_linear_classes(attack):
    weights = WEIGHTS[:, :2]
    exact = exact_survivors(weights, labels_for(weights))
    assert 0 < exact[:, -1].sum() < exact[:, 0].sum() < len(IMAGES)
    assert (survivors(Partial(linear, weights), attack, labels_for(weights)) == exact).all()


def test_worst_case_is_exact_for_three_linear_classes_in_any_blocks(monkeypatch):
    monkeypatch.setattr(robustness, "POOL_PIXELS", 1_000)
    labels, budget = labels_for(WEIGHTS), Budget(EPSILONS[::-1], 4, 8, queries=4)
    result = evaluate_attacks(Partial(linear, WEIGHTS), IMAGES, labels, budget)
    assert (result["count"], result["clean"], result["epsilons"]) == (37, 35 / 37, EPSILONS)
    assert result["worst_case"] == exact_survivors(WEIGHTS, labels).mean(0).tolist()


def test_saturated_logits_do_not_pass_for_robustness():
    def model(x):
        return jnp.stack([1000 * (x[:, 0, 0, 0] - 0.5), jnp.zeros(len(x))], -1)

    images, labels = np.full((1, 1, 1, 1), 0.7), np.array([0])
    result = evaluate_attacks(model, images, labels, Budget([0.1, 0.3], 4, 4, queries=4))
    assert result["fgsm"] == [1, 1]  # the cross-entropy has no gradient in float32
    assert result["after_margin"] == result["worst_case"] == [1, 0]


def test_square_breaks_a_model_whose_gradient_is_nan():
    def model(x):
        return linear(WEIGHTS[:, :2], jax.lax.stop_gradient(x) + jnp.sqrt(0 * x))

    labels = labels_for(WEIGHTS[:, :2])
    result = evaluate_attacks(model, IMAGES, labels, Budget(EPSILONS, 1, 1, 1, queries=400))
    assert result["fgsm"] == [35 / 37] * 3
    assert result["worst_case"] == exact_survivors(WEIGHTS[:, :2], labels).mean(0).tolist()


def curved(scale, images):
    return scale * jnp.sin(linear(WEIGHTS, images))


CURVED_LABELS = np.sin(linear(WEIGHTS, IMAGES / 255)).argmax(-1)


@pytest.mark.parametrize("attack", [MarginPGD(4), Square(20)], ids=repr)
def test_the_scale_of_the_logits_does_not_matter(attack):
    small, large = (survivors(Partial(curved, s), attack, CURVED_LABELS) for s in (0.01, 100.0))
    assert 0 < small.sum() < small.size
    assert (small == large).all()


def test_noise_follows_the_seed_and_the_image_but_not_the_batch():
    model, attack = Partial(curved, 1.0), Square(3)
    whole = survivors(model, attack, CURVED_LABELS)
    attacker, rows = Attacker(model, EPSILONS, batch_size=8), np.arange(36, 5, -1)
    subset = attacker.survivors(attack, attacker.aim(IMAGES[rows], CURVED_LABELS[rows], rows))
    assert (subset == whole[rows]).all()
    assert (survivors(model, attack, CURVED_LABELS, seed=1) != whole).any()


def test_a_draining_pool_restarts_and_other_settings_compile_nothing_new():
    traces = []

    def model(images):
        traces.append(images.shape)
        return curved(1.0, images)

    attacker = Attacker(model, EPSILONS, batch_size=96)
    targets = attacker.aim(IMAGES, CURVED_LABELS)
    standing = attacker.survivors(MarginPGD(12), targets)
    assert 0 < attacker.survivors(MarginPGD(8), targets, standing, restart=1).sum() < 96
    assert len(traces) == 2  # the clean images, and the step


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        (IMAGES.astype(np.float32), CURVED_LABELS, r"floats in \[0, 1\]"),
        (IMAGES[..., 0], CURVED_LABELS, "NHWC"),
        (IMAGES, CURVED_LABELS[1:], "37 images to attack and 36 labels"),
        (IMAGES, CURVED_LABELS + 1, "has 3 classes"),
    ],
)
def test_refuses_data_that_it_would_misread(images, labels, cause):
    with pytest.raises(UserError, match=cause):
        evaluate_attacks(Partial(curved, 1.0), images, labels, Budget(EPSILONS))


@pytest.mark.parametrize("epsilon", [8, 0, float("nan")])
def test_refuses_an_epsilon_outside_the_range_of_a_pixel(epsilon):
    with pytest.raises(UserError, match="8/255"):
        Budget([epsilon])
