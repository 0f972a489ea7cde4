import dataclasses
import shutil

import chex
import jax
import numpy as np
import pytest
from PIL import Image

from hyperjax.cli.settings import load_config
from hyperjax.config import default_config, override
from hyperjax.errors import UserError
from hyperjax.experiment import Settings, evaluate, load, train_and_evaluate
from hyperjax.experiment.tasks import fewshot

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """miniImageNet's layout in miniature, with episodes of 9 images, which 4 devices must pad."""
    root, random = tmp_path_factory.mktemp("mini"), np.random.default_rng(0)
    (root / "images").mkdir()
    for split, classes in {"train": range(8), "val": range(8, 12), "test": range(12, 16)}.items():
        rows = ["filename,label"]
        for label in classes:
            colour = random.integers(40, 140, 3)
            for index in range(6):
                pixels = colour + random.integers(0, 20, 3) + random.integers(0, 90, (20, 24, 3))
                rows.append(f"n{label:08}{index:08}.jpg,n{label:08}")
                Image.fromarray(np.uint8(pixels)).save(root / "images" / rows[-1].split(",")[0])
        (root / f"{split}.csv").write_text("\n".join(rows) + "\n")
    return {
        "data.path": str(root),
        "data.image_size": "16",
        "model.width": "8",
        "model.feature_dim": "16",
        "model.curvature_mode": "estimated",
        "model.clip_radius": "1",  # the config's 10 suits its own c; here it would reach the rim
        "train.steps": "12",
        "train.learning_rate": "1e-3",
        "train.validate_every": "2",
        "train.checkpoint_every": "8",
        "train.log_every": "1",
        "fewshot.train_way": "3",
        "fewshot.way": "3",
        "fewshot.queries": "2",
        "fewshot.validation_episodes": "99",
        "fewshot.test_episodes": "99",
    }


@pytest.fixture(scope="module")
def finished(settings, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("fewshot")
    train_and_evaluate(load_config("mini_imagenet", settings)[1], workdir)
    return workdir


def test_the_weights_that_validated_best_are_tested(finished, read, tmp_path):
    rows, results = read(finished, "metrics.jsonl"), read(finished, "results.json")
    validated = [row["validation_accuracy"] for row in rows if "loss" not in row]
    assert results["validation_accuracy"] == max(validated)
    assert "nearest" not in np.load(finished / "reference.npz")  # those classes are not known ones
    test = evaluate(finished, output=tmp_path)["fewshot"].values
    assert (results["test_accuracy"], results["test_count"]) == (test["accuracy"], 99)
    assert test["accuracy"] - test["interval"] > 1 / 3
    other = evaluate(finished, Settings(["fewshot"], way=2, shot=4), tmp_path)["fewshot"].values
    assert other["accuracy"] > test["accuracy"]


def test_the_confusion_matrix_has_the_episodes_accuracy_on_its_diagonal(
    finished, tmp_path, monkeypatch
):
    drawn, confusion = [], fewshot.confusion
    monkeypatch.setattr(fewshot, "confusion", lambda *x: drawn.extend(x) or confusion(*x))
    result = evaluate(finished, Settings(["fewshot"]), tmp_path)["fewshot"]
    assert (
        np.mean(drawn[0] == drawn[1]) == result.values["accuracy"] and "confusion" in result.plots
    )


def test_resuming_keeps_the_best_weights_and_the_estimated_curvature(
    finished, settings, tmp_path, read
):
    copy = shutil.copytree(finished, tmp_path / "copy")
    shutil.rmtree(copy / "checkpoints/12")
    train_and_evaluate(load_config("mini_imagenet", settings)[1], copy)
    assert read(copy, "results.json") == read(finished, "results.json") | {"resumed_from": 8}
    chex.assert_trees_all_equal(load(copy).variables, load(finished).variables)
    assert load(copy).curvature == load(finished).curvature != load(copy).config.model.curvature


def test_a_second_validation_traces_nothing(finished):
    run = load(finished)
    split, halved = run.dataset().validation, jax.tree.map(lambda x: x / 2, run.variables)
    first = run.task.score(run, split, "test")
    with jax.no_tracing():
        assert run.task.score(dataclasses.replace(run, variables=halved), split, "test") != first


def test_one_device_gives_the_losses_of_four(finished, settings, command, tmp_path, read):
    flags = "--config=mini_imagenet", f"--workdir={tmp_path}"
    assert "on 99 episodes" in command("train.py", *flags, settings=settings).finish()
    np.testing.assert_allclose(read(tmp_path, "loss"), read(finished, "loss"), rtol=2e-4)
    # Adam would hide a gradient that grew with the number of devices.
    one, four = (read(workdir, "metrics.jsonl")[0] for workdir in (tmp_path, finished))
    assert one == pytest.approx(four, rel=2e-4)


def test_too_small_a_class_is_named_before_training(settings, tmp_path):
    config = load_config("mini_imagenet:5shot", settings)[1]
    with pytest.raises(UserError, match="n00000008"):
        train_and_evaluate(config, tmp_path / "run")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("head", ["poincare", "linear"])
def test_standardised_prototypes_learn_their_gain_in_any_units(head, tmp_path, read):
    """Episodes of 9 rows, which 4 devices must pad. Both runs have one value of √c r."""
    random, labels = np.random.default_rng(0), np.arange(144) % 12
    rows = np.float32(4 * random.normal(size=(12, 8))[labels] + random.normal(size=(144, 8)) + 50)
    parts = dict(zip(["train", "validation", "test"], range(3), strict=True))
    data = {part: (rows[labels % 3 == k], labels[labels % 3 == k]) for part, k in parts.items()}
    keys = {"task": "fewshot", "model.head": head, "model.feature_dim": 6, "train.steps": 10}
    keys |= {"fewshot.way": 3, "fewshot.train_way": 3, "fewshot.queries": 2, "train.log_every": 1}
    keys |= {"fewshot.validation_episodes": 50, "fewshot.test_episodes": 50}
    keys |= {"train.learning_rate": 0.003}  # Four training classes are soon overfitted.
    for r in 1.0, 4.0:
        config = override(
            default_config(), keys | {"model.clip_radius": r, "model.curvature": r**-2}
        )
        _, results = train_and_evaluate(config, tmp_path / str(r), data=data)
    assert results["test_accuracy"] > 0.8 and results["test_majority_accuracy"] == 1 / 3
    assert load(tmp_path / "4.0").variables["params"]["gain"]["theta"] != 0
    losses = [read(tmp_path / name, "loss") for name in ("1.0", "4.0")]
    np.testing.assert_allclose(*losses, rtol=1e-4)
