"""`cifar100_fast`, on small grey images that are not square."""

import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

from hyperjax.cli.settings import load_config
from hyperjax.config import override
from hyperjax.errors import UserError
from hyperjax.experiment import load, train_and_evaluate
from hyperjax.experiment.optimizer import optimizer as optimizer_of
from hyperjax.experiment.starting.start import prepare

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compilation", "fast_convolutions")]


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """Three classes of brightness, with a change of size after step 24."""
    folder, random = tmp_path_factory.mktemp("grey"), np.random.default_rng(0)
    for split, count in (("train", 48), ("test", 30)):
        label = np.arange(count) % 3
        image = random.integers(0, 100, (count, 18, 22)) + 70 * label[:, None, None]
        np.savez(folder / f"{split}.npz", image=image.astype(np.uint8), label=label)
    return {
        "data.path": str(folder),
        "model.width": "2",
        "train.batch_size": "24",
        "train.steps": "40",
        "train.learning_rate": "0.04",
        "train.groups.filters.learning_rate": "0.05",
        "train.groups.head.learning_rate": "0.03",
        "train.groups.ball.learning_rate": "0.03",
        "train.growth": "[(0.6, 0.6)]",
        "train.checkpoint_every": "20",
        "train.log_every": "1",
    }


@pytest.fixture(scope="module")
def config(settings):
    return load_config("cifar100_fast", settings)[1]


@pytest.fixture(scope="module")
def finished(config, tmp_path_factory):
    return Path(train_and_evaluate(config, tmp_path_factory.mktemp("run"))[0])


def test_it_learns_and_stores_the_whitening_of_its_training_images(finished, config, read):
    assert read(finished, "results.json")["test_accuracy"] > 0.9
    run = load(finished)
    pixels = np.load(f"{config.data.path}/train.npz")["image"] / 255
    images = (pixels - run.preprocessing.mean[0]) / run.preprocessing.std[0]
    patches = np.lib.stride_tricks.sliding_window_view(images, (2, 2), (1, 2)).reshape(-1, 4)
    outputs = patches @ run.variables["whitening"]["backbone"]["kernel"].reshape(4, 8)
    expected = np.kron([[1, -1], [-1, 1]], np.eye(4))
    np.testing.assert_allclose(np.cov(outputs.T), expected, atol=0.005)


def test_it_resumes_bit_for_bit_across_a_change_of_size(finished, config, tmp_path, read):
    copy = shutil.copytree(finished, tmp_path / "copy")
    shutil.rmtree(copy / "checkpoints/40")
    assert train_and_evaluate(config, copy)[1]["resumed_from"] == 20
    assert read(copy, "metrics.jsonl") == read(finished, "metrics.jsonl")
    chex.assert_trees_all_equal(load(copy).variables, load(finished).variables)


def test_one_device_has_the_losses_of_four(finished, settings, command, tmp_path, read):
    """And XLA's convolutions, which the command gives to layers so small, have those of ours."""
    flags = "--config=cifar100_fast", f"--workdir={tmp_path}"
    command("train.py", *flags, settings=settings).finish()
    np.testing.assert_allclose(read(tmp_path, "loss"), read(finished, "loss"), rtol=2e-4)


def test_the_recipe_trains_at_20_then_24_then_32_pixels(config):
    growth = load_config("cifar100_fast", {})[1].train.growth
    scales = prepare(override(config, {"train.growth": growth, "train.steps": 200})).image_scales
    assert {step: 32 * scale for step, scale in scales.items()} == {0: 20, 30: 24, 100: 32}


def test_without_gradients_only_a_group_with_decay_shrinks_and_filters_are_rescaled(config):
    keys = {"optimizer": "sgd", "weight_decay": 0.01}
    keys = {f"train.groups.head.{key}": value for key, value in keys.items()}
    plan = prepare(override(config, keys | {"train.warmup": 0.0}))
    params = plan.first_variables()["params"]
    optimizer = optimizer_of(plan.record.config, plan.groups, plan.steps)
    zeros = jax.tree.map(np.zeros_like, params)
    updates, _ = jax.jit(optimizer.update)(zeros, optimizer.init(params), params)
    group, before = updates["backbone"]["group2"], params["backbone"]["group2"]
    assert not group["bn1"]["scale"].any()
    assert np.sum((before["conv1"]["kernel"] + group["conv1"]["kernel"]) ** 2) == pytest.approx(8)
    decay = -0.03 * 0.01 * (1 + config.train.momentum)
    np.testing.assert_allclose(updates["head"]["a"], decay * params["head"]["a"], rtol=1e-5)


def test_growing_images_need_a_backbone_that_takes_any_size(config):
    changes = {"model.backbone": "lenet", "data.image_size": 32}
    with pytest.raises(UserError, match="which lenet does not"):
        prepare(override(config, changes))


def test_every_size_of_growing_images_is_checked_before_training(config):
    changes = {
        "model.backbone": "vit",
        "data.image_size": 32,
        "train.growth": ((0.2, 0.5), (0.5, 0.75)),
    }
    with pytest.raises(UserError, match=r"scale 0.75 in train.growth.* not divide 24 × 24"):
        prepare(override(config, changes))
