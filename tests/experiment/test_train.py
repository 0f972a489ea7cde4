import json
import shutil
import signal
from pathlib import Path

import chex
import numpy as np
import pytest
from etils import epath

from hyperjax.config import default_config, override
from hyperjax.configs import ONE_OPTIMIZER
from hyperjax.errors import UserError
from hyperjax.experiment import Settings, Stopped, evaluate, load, train_and_evaluate
from hyperjax.experiment.run import run as run_module
from hyperjax.experiment.train import final_scores
from hyperjax.experiment.workdir import lock as workdirs
from hyperjax.experiment.workdir.manifest import Manifest
from hyperjax.training.loop import Diverged

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture(scope="module")
def config(tiny_settings):
    """The cheapest run that learns: LeNet, which has few layers to compile."""
    settings = {
        "data.path": tiny_settings["data.path"],
        "data.image_size": 16,
        "model.backbone": "lenet",
        "model.riemannian_gradient": True,  # as in the mnist config, whose rate this has
        "train.steps": 30,
        "train.batch_size": 16,
        "train.checkpoint_every": 10,
        "train.log_every": 7,
    }
    return lambda changes=None: override(default_config(), settings | (changes or {}))


@pytest.fixture(scope="module")
def finished(config, tmp_path_factory):
    return Path(train_and_evaluate(config(), stem=str(tmp_path_factory.mktemp("runs") / "a"))[0])


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_learns_and_leaves_the_documented_files(finished, read):
    results = read(finished, "results.json")
    assert results.pop("test_accuracy_low") < results.pop("test_accuracy") > 0.9
    assert results.pop("test_accuracy_high") >= results.pop("test_balanced_accuracy") > 0.9
    assert results.pop("weights") == load(finished).checksum
    assert results.pop("test_majority_accuracy") == 13 / 37
    assert results == {"test_count": 37, "test_overlap": 0, "steps": 30, "resumed_from": None}
    rows = read(finished, "metrics.jsonl")
    assert [row["step"] for row in rows] == [1, 7, 14, 21, 28, 30]
    assert rows[0]["learning_rate"] == pytest.approx(0.1)
    assert rows[-1]["loss"] < rows[0]["loss"] / 3
    assert 0.5 < rows[-1]["radius"] <= 1.2 * np.tanh(1) and rows[-1]["clipped"] == 0
    assert rows[-1]["gradient_norm"] > 0
    paths = read(finished, "paths.jsonl")
    assert [row["step"] for row in paths] == [10, 20, 30]
    assert np.shape(paths[-1]["embeddings"]) == (3, 64)
    (events,) = (finished / "tensorboard").iterdir()
    assert all(tag in events.read_bytes() for tag in (b"loss", b"radius", b"gradient_norm"))


def test_a_loaded_run_gives_the_same_accuracy_without_its_data(copy, tiny_data, read):
    stored = read(copy, "config.json")
    stored["data"]["path"] = "/nowhere"
    (copy / "config.json").write_text(json.dumps(stored))
    test, before = np.load(tiny_data / "test.npz"), contents(copy)
    accuracy = np.mean(load(copy)(test["image"]).logits.argmax(-1) == test["label"])
    assert accuracy == read(copy, "results.json")["test_accuracy"]
    assert contents(copy) == before


def test_a_partial_checkpoint_moved_data_and_a_missing_key_resume_to_the_same_end(
    config, finished, copy, tiny_data, tmp_path, read, monkeypatch
):
    (copy / "checkpoints/30").rename(copy / "checkpoints/30.orbax-checkpoint-tmp")
    stored = read(copy, "config.json")
    del stored["train"]["label_smoothing"]
    (copy / "config.json").write_text(json.dumps(stored))
    moved = shutil.copytree(tiny_data, tmp_path / "moved")
    monkeypatch.chdir(moved)
    changes = {"data.path": ".", "train.checkpoint_every": 4}
    _, results = train_and_evaluate(config(changes), "../copy")
    assert results["resumed_from"] == 20
    assert read(copy, "metrics.jsonl") == read(finished, "metrics.jsonl")
    assert read(copy, "config.json")["data"]["path"] == str(moved)
    chex.assert_trees_all_equal(load(copy).variables, load(finished).variables)


def test_another_experiment_is_refused_and_nothing_changes(config, copy, tiny_data, tmp_path):
    before = contents(copy)
    with pytest.raises(UserError, match=r"(?s)clip_radius: 1.0 there, 2.0 here.*seed: 0 there"):
        train_and_evaluate(config({"seed": 1, "model.clip_radius": 2.0}), copy)
    other = shutil.copytree(tiny_data, tmp_path / "other")
    shutil.copy(other / "test.npz", other / "train.npz")
    with pytest.raises(UserError, match=r"train images are not in .*another --workdir"):
        train_and_evaluate(config({"data.path": str(other)}), copy)
    assert contents(copy) == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "holds checkpoints but no config.json"),
        ('{"hidden_size": 768}', "not written by hyperjax"),
        ('{"format_version": 4, "run": {}}', "has format 4"),
    ],
)
def test_a_directory_that_is_not_understood_is_left_alone(config, copy, text, message):
    (copy / "config.json").unlink()
    if text:
        (copy / "config.json").write_text(text)
    before = contents(copy)
    with pytest.raises(UserError, match=message):
        train_and_evaluate(config(), copy)
    assert contents(copy) == before


def test_a_finished_run_without_checkpoints_keeps_its_logs(config, copy):
    shutil.rmtree(copy / "checkpoints")
    before = contents(copy)
    with pytest.raises(UserError, match="its checkpoints are gone"):
        train_and_evaluate(config(), copy)
    assert contents(copy) == before


def test_earlier_weights_do_not_pass_for_a_finished_runs(copy):
    shutil.rmtree(copy / "checkpoints/30/weights")
    with pytest.raises(UserError, match="30 cannot be read"):
        load(copy)


def test_classes_may_be_named_after_training(config, copy, tiny_data, tmp_path):
    named = shutil.copytree(tiny_data, tmp_path / "named")
    (named / "classes.txt").write_text("red\ngreen\nblue\n")
    assert evaluate(copy, Settings(["accuracy"], data=str(named)))["accuracy"].values["top1"] > 0.9
    train_and_evaluate(config({"data.path": str(named)}), copy)
    assert load(copy).class_names == ("red", "green", "blue")
    evaluate(copy, Settings(["accuracy"]))
    assert '"green"' in (copy / "eval/accuracy.json").read_text()


def test_a_signal_during_the_test_is_not_lost(config, copy, monkeypatch):
    def signalled(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return final_scores(*arguments)

    monkeypatch.setattr("hyperjax.experiment.train.final_scores", signalled)
    (copy / "results.json").unlink()
    with pytest.raises(Stopped):
        train_and_evaluate(config(), copy)
    assert (copy / "results.json").exists()


def test_the_best_weights_are_kept_also_across_a_resume(config, tmp_path, monkeypatch):
    seen = {}

    def peak_at_10(plan, run, split, name):
        seen[run.step] = run.variables
        return {"accuracy": 0.9 if run.step == 10 else 0.5}, {"count": 18}

    monkeypatch.setattr("hyperjax.experiment.train.score", peak_at_10)
    changes = {"data.validation_fraction": 0.2, "train.keep_best": True, "train.validate_every": 5}
    for resumed_from in (None, 20):
        assert train_and_evaluate(config(changes), tmp_path)[1]["resumed_from"] == resumed_from
        chex.assert_trees_all_equal(load(tmp_path).variables, seen[10])
        shutil.rmtree(tmp_path / "checkpoints/30")
    assert list(seen) == [5, 10, 15, 20, 25, 30]


def test_a_run_for_tuning_leaves_testing_to_the_evaluation(config, tmp_path, read, monkeypatch):
    changes = {"train.test": False}
    with pytest.raises(UserError, match="needs validation data"):
        train_and_evaluate(config(changes), tmp_path)
    passes, apply = [], run_module.apply_to_pixels
    monkeypatch.setattr(run_module, "apply_to_pixels", lambda *x: passes.append(x[1]) or apply(*x))
    train_and_evaluate(config(changes | {"data.validation_fraction": 0.2}), tmp_path)
    assert list(map(len, passes)).count(18) == 1  # The 18 validation images are read only once.
    results = read(tmp_path, "results.json")
    assert results.pop("validation_accuracy") > 0.9
    about = {f"validation_{name}" for name in ("count", "overlap", "majority_accuracy")}
    about |= {f"validation_{x}" for x in ("balanced_accuracy", "accuracy_low", "accuracy_high")}
    assert results.keys() == about | {"steps", "resumed_from", "weights"}
    assert evaluate(tmp_path, Settings(["accuracy"]))["accuracy"].values["count"] == 37


def test_two_runs_cannot_train_in_one_directory(config, copy):
    with (
        workdirs.claim(epath.Path(copy), load(copy).record, Manifest.read(copy)),
        pytest.raises(UserError, match="another run"),
    ):
        train_and_evaluate(config(), copy)


def test_divergence_keeps_the_last_good_checkpoint(config, tmp_path):
    changes = {"model.head": "linear", "model.clip_radius": None, "train.learning_rate": 1e4}
    with pytest.raises(Diverged, match=r"step \d+") as raised:
        train_and_evaluate(config(changes | {"train.checkpoint_every": 1}), tmp_path)
    run = load(tmp_path)
    assert f"step {run.step + 1}." in str(raised.value)
    chex.assert_tree_all_finite(run.variables)
    assert not (tmp_path / "results.json").exists()


@pytest.mark.parametrize("head", ["lorentz", "busemann", "poincare"])
def test_each_hyperbolic_head_learns_with_its_curvature(config, tmp_path, read, head):
    changes = {"model.head": head, "model.curvature_mode": "learned"}
    _, results = train_and_evaluate(config(changes), tmp_path)
    assert results["test_accuracy"] > 0.9
    curvatures = [row["curvature"] for row in read(tmp_path, "metrics.jsonl")]
    assert curvatures[0] == 1 != curvatures[-1]
    assert load(tmp_path).curvature == pytest.approx(curvatures[-1], rel=1e-3)


def test_the_radius_penalty_holds_the_unclipped_baseline_in(config, tmp_path, read):
    def last_radius(beta):
        changes = {"model.clip_radius": None, "train.momentum": 0.0, "train.radius_penalty": beta}
        changes |= ONE_OPTIMIZER | {"model.standardize": False}
        workdir, _ = train_and_evaluate(config(changes), stem=str(tmp_path / "run"))
        assert load(workdir).network.clip_radius == pytest.approx(3.8002, abs=1e-4)
        return read(workdir, "metrics.jsonl")[-1]["radius"]

    assert last_radius(2.0) < last_radius(0.0) / 2
