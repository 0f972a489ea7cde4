"""Warm starts, on arrays in memory."""

import json
import shutil

import chex
import numpy as np
import pytest

from hyperjax.config import default_config, override
from hyperjax.errors import UserError
from hyperjax.experiment import Settings, evaluate, load, train_and_evaluate
from hyperjax.experiment.starting.start import prepare

pytestmark = pytest.mark.usefixtures("quick_compilation")

LABELS = np.arange(60) % 3
NOISE = np.random.default_rng(0).integers(0, 120, (60, 16, 16, 3))
IMAGES = np.uint8(NOISE + 100 * np.eye(3)[LABELS, None, None])
DATA = IMAGES, np.array(["red", "green", "blue"], object)[LABELS]


def config(**changes):
    settings = {"model.backbone": "lenet", "model.riemannian_gradient": True}
    settings |= {"train.steps": 30, "train.batch_size": 16, "data.validation_fraction": 0.1}
    return override(default_config(), settings | changes)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    workdir, results = train_and_evaluate(config(), tmp_path_factory.mktemp("first"), data=DATA)
    assert results["test_accuracy"] > 0.9 and results["test_count"] == 12
    return workdir


def warm(first, arrays=DATA, **changes):
    changed = config(**changes)
    changed.model.init_from = first
    return prepare(changed, arrays=arrays)


def test_arrays_are_not_kept_and_must_be_given_again(first, tmp_path):
    assert load(first).class_names == ("blue", "green", "red")
    with pytest.raises(UserError, match=r"(?s)arrays in memory.*Settings\(data="):
        evaluate(first, output=tmp_path)
    with pytest.raises(UserError, match="pass them as data="):
        train_and_evaluate(load(first).config, first)
    assert evaluate(first, Settings("accuracy", DATA), tmp_path)["accuracy"].values["count"] == 12
    assert train_and_evaluate(config(), first, data=DATA)[1]["resumed_from"] == 30


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"train": DATA, "tset": DATA}, "train, validation and test, not 'train', 'tset'"),
        ({"train": IMAGES}, "must be a pair"),
        (IMAGES, "must be a pair"),
        ((IMAGES, LABELS[:5]), "60 images need one label each"),
        (([IMAGES[0], IMAGES[1, :8]], [0, 1]), "must all have one shape"),
        ({"test": DATA}, "no training data in the arrays in memory"),
    ],
)
def test_wrong_arrays_are_named(arrays, message):
    with pytest.raises(UserError, match=message):
        prepare(config(), arrays=arrays)


def test_more_steps_are_a_warm_start_on_the_same_test_images(first, tmp_path, read, capsys):
    longer = {"train.steps": 32, "seed": 1}
    with pytest.raises(UserError, match=f"--config.model.init_from={first}"):
        train_and_evaluate(config(**longer), first, data=DATA)
    train_and_evaluate(config(**longer, **{"model.init_from": first}), tmp_path, data=DATA)
    assert "the backbone, the head. Starting afresh: nothing." in capsys.readouterr().out
    assert read(tmp_path, "loss")[0] < read(first, "loss")[0] / 3
    old, new = (load(workdir).dataset(DATA) for workdir in (first, tmp_path))
    np.testing.assert_array_equal(new.test.images, old.test.images)
    assert read(tmp_path, "results.json")["validation_overlap"] == len(new.validation.labels)
    assert warm(first).dataset.overlap["validation"] == 0  # it holds out the same images
    assert warm(tmp_path, seed=1).dataset.overlap["validation"] == 6  # and still the first saw them
    assert np.load(first / "reference.npz")["combined"].shape == (6,)
    assert "combined" not in np.load(tmp_path / "reference.npz")

    gone = {"model.init_from": f"/absent/{first.name}"}
    assert (
        train_and_evaluate(config(**longer, **gone), tmp_path, data=DATA)[1]["resumed_from"] == 32
    )


def test_a_projection_starts_afresh_once_its_inputs_are_not_standardised(tmp_path):
    keys = {"model.backbone": "flatten", "model.feature_dim": 4}
    frozen = keys | {"model.freeze_backbone": True}
    train_and_evaluate(config(**frozen), tmp_path, data=DATA)
    again = warm(tmp_path, **frozen)
    assert again.description.endswith("Starting afresh: nothing.") and not again.to_estimate
    assert warm(tmp_path, **keys).description.endswith("afresh: the head, the projection.")


def test_a_head_that_is_taken_keeps_its_statistics_and_its_curvature(first, tmp_path, read):
    stored = read(copy := shutil.copytree(first, tmp_path / "copy"), "config.json")
    stored["run"] |= {"initial_curvature": 0.5}
    (copy / "config.json").write_text(json.dumps(stored))
    frozen = {"model.freeze_backbone": True}
    plan = warm(copy, **frozen, **{"model.curvature_mode": "estimated"})
    assert plan.record.initial_curvature == 0.5 and not plan.to_estimate
    assert {"params.head.a", "params.gain.theta", "batch_stats.statistics.mean"} <= set(plan.given)
    assert warm(copy, **frozen).to_estimate == {"statistics"}


@pytest.mark.parametrize(
    ("arrays", "changes"),
    [
        (DATA, {"model.head": "lorentz"}),
        (DATA, {"model.curvature": 4.0}),
        ((IMAGES // 2, LABELS), {}),  # as many classes, but others
    ],
)
def test_a_head_that_would_mean_something_else_starts_afresh(first, arrays, changes):
    plan, source = warm(first, arrays, **changes), load(first)
    params, before = plan.first_variables()["params"], source.variables["params"]
    chex.assert_trees_all_equal(params["backbone"], before["backbone"])
    assert not np.allclose(params["head"]["a"], before["head"]["a"])
    assert plan.description.endswith(": the backbone. Starting afresh: the head.")
    assert plan.record.preprocessing == source.preprocessing


def test_a_layer_of_another_size_is_named_and_another_backbone_refused(first):
    fresh = "Starting afresh: 'backbone.Dense_2.bias', 'backbone.Dense_2.kernel', the head."
    assert warm(first, **{"model.feature_dim": 2}).description.endswith(fresh)
    with pytest.raises(UserError, match=r"none of the backbone's weights.*backbone=lenet"):
        warm(first, **{"model.backbone": "conv4"})


def test_images_that_the_first_run_saw_never_test_the_second(first):
    plan = warm(first, {"train": (255 - IMAGES, DATA[1]), "test": DATA})
    assert len(plan.dataset.test.labels) == 12 and "less 48" in plan.description
