"""From a folder of photos to a deployed model, on a tiny frozen ViT in timm's format."""

import csv
import json
import shutil
import signal
import subprocess
import sys

import chex
import jax
import numpy as np
import pytest
import safetensors.numpy
from etils import epath
from flax.traverse_util import flatten_dict
from PIL import Image

from hyperjax import pytrees
from hyperjax.cli.settings import load_config
from hyperjax.data import Augmentation
from hyperjax.errors import UserError
from hyperjax.experiment import (
    Settings,
    evaluate,
    export,
    exporting,
    load,
    predict,
    train_and_evaluate,
)
from hyperjax.experiment.run import frozen_backbone as frozen
from hyperjax.experiment.starting.start import prepare
from hyperjax.models import pretrained
from hyperjax.models.vit import ViT
from hyperjax.training import checkpoints
from hyperjax.training.signals import Stopped

pytestmark = pytest.mark.usefixtures("quick_compilation")

RANDOM = np.random.default_rng(0)
COLOURS = {
    "red": (1, 0, 0),
    "green": (0, 1, 0),
    "blue": (0, 0, 1),
    "pink": (1, 0, 1),
    "cyan": (0, 1, 1),
}


def add_photos(folder, names, count):
    for name in names:
        (folder / name).mkdir(parents=True)
        for index in range(count):
            pixels = RANDOM.integers(0, 30, (8, 8, 3)) + 200 * np.array(COLOURS[name])
            Image.fromarray(np.uint8(pixels)).save(folder / name / f"{index}.png")
    return str(folder)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    vit, tensors = ViT(12, 1, 3, 4, 2), {}
    shapes = jax.eval_shape(vit.init, jax.random.key(0), np.zeros((1, 8, 8, 3)))["params"]
    for (*path, name), leaf in flatten_dict(shapes).items():
        name = ".".join([*path, {"kernel": "weight", "scale": "weight"}.get(name, name)])
        name = name.replace("_", ".").replace(".embed", "_embed").replace(".token", "_token")
        shape = {4: (12, 3, 4, 4), 2: leaf.shape[::-1]}.get(leaf.ndim, leaf.shape)
        random = RANDOM.standard_normal(shape, "f") * 0.3 * (leaf.ndim in (2, 4))
        tensors[name] = random + np.float32(leaf.ndim == 1 and name.endswith("weight"))
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    inputs = {"mean": [0.5] * 3, "std": [0.5] * 3, "input_size": [3, 8, 8], "crop_pct": 1}
    config = {"architecture": "vit_tiny_patch4_8", "pretrained_cfg": inputs}
    (folder / "config.json").write_text(json.dumps(config))
    return {
        "data.path": add_photos(folder / "photos", ["red", "green", "blue"], 40),
        "data.image_size": "8",
        "data.validation_fraction": "0.25",
        "model.pretrained": str(folder),
        "train.steps": "20",
        "train.learning_rate": "0.1",
        "train.checkpoint_every": "10",
        "train.log_every": "1",
    }


def config_of(settings, **changes):
    return load_config("finetune", settings | changes)[1]


@pytest.fixture
def extracted(monkeypatch):
    """How many images the frozen backbone has been given, outside of training steps."""
    counts, apply = [], frozen.apply_to_pixels

    def counting(function, images, description):
        counts.append(len(images))
        return apply(function, images, description)

    monkeypatch.setattr(frozen, "apply_to_pixels", counting)
    return counts


@pytest.fixture(scope="module")
def run(settings, tmp_path_factory):
    return train_and_evaluate(config_of(settings), tmp_path_factory.mktemp("run"))[0]


def test_the_backbone_stays_as_loaded_and_its_features_are_standardised_once(run, settings, read):
    loaded = load(run)
    given = pretrained.load(settings["model.pretrained"]).variables["params"]
    chex.assert_trees_all_equal(loaded.variables["params"]["backbone"], given)
    assert read(run, "results.json")["test_accuracy"] == 1
    features = np.float64(loaded(loaded.dataset().train.images).features)
    centred = features - features.mean(0)
    expected = 0.6 * np.tanh(1) * centred / np.sqrt(np.mean(np.sum(centred**2, -1)))
    np.testing.assert_allclose(loaded.standardized(features), expected, atol=1e-4)


def test_each_image_is_extracted_once_for_all_runs(settings, extracted, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    train_and_evaluate(config_of(settings), tmp_path / "a")
    assert sum(extracted) == 120 + 72  # and the mirror images of those it trains on
    train_and_evaluate(config_of(settings, seed="1", **{"augment.flip": "False"}), tmp_path / "b")
    assert sum(extracted) == 120 + 72


@pytest.mark.parametrize(
    "standardize", ["True", "False"]
)  # with and without features for an estimate
def test_a_signal_stops_the_extraction_and_loses_none_of_it(
    standardize, settings, extracted, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(frozen, "_IMAGES_PER_ENTRY", 24)
    config, store = config_of(settings, **{"model.standardize": standardize}), frozen.cache.store

    def signalled(key, arrays):
        if key.startswith("features"):
            signal.raise_signal(signal.SIGTERM)
        store(key, arrays)

    with monkeypatch.context() as patch, pytest.raises(Stopped, match="before the first step"):
        patch.setattr(frozen.cache, "store", signalled)
        train_and_evaluate(config, tmp_path / "run")
    assert extracted == [24]
    train_and_evaluate(config, tmp_path / "run")
    assert sum(extracted) == 120 + 72


def test_cached_features_give_the_losses_of_a_backbone_in_every_step(
    run, settings, tmp_path, monkeypatch, read
):
    monkeypatch.setattr(Augmentation, "only_flips", False)
    train_and_evaluate(config_of(settings), tmp_path)
    np.testing.assert_allclose(read(tmp_path, "loss"), read(run, "loss"), rtol=1e-4)


def test_a_frozen_run_resumes_bit_for_bit(run, settings, tmp_path, read):
    copy = shutil.copytree(run, tmp_path / "copy")
    _, saved = checkpoints.restore(epath.Path(copy / "checkpoints"), {"state": None})
    assert not [key for key in saved["state"] if "backbone" in key]
    shutil.rmtree(copy / "checkpoints/20")
    results = train_and_evaluate(config_of(settings), copy)[1]
    assert results == read(run, "results.json") | {"resumed_from": 10}


def test_attacks_get_a_gradient_through_a_frozen_backbone(run):
    images = np.full((1, 8, 8, 3), 0.4, np.float32)
    assert jax.jit(jax.grad(lambda x: load(run).forward(x).logits[0, 0]))(images).all()


def rows(path):
    return list(csv.DictReader((path / "predictions.csv").read_text().splitlines()))


def test_other_colours_are_unknown_even_without_the_data(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    stored = json.loads((copy / "config.json").read_text())
    stored["data"]["path"] = "/absent"
    (copy / "config.json").write_text(json.dumps(stored))
    arrays = predict(copy, add_photos(tmp_path / "new", ["pink", "red"], 40), tmp_path)
    assert arrays["unknown"][:40].all() and arrays["unknown"][40:].mean() < 0.25
    assert [row["unknown"] for row in rows(tmp_path)] == list(map(str, arrays["unknown"]))

    held_out = np.sort(-np.load(copy / "reference.npz")["combined"])
    assert len(held_out) == 24 + 72  # the validation images, and the cross-validated ones
    again = predict(copy, str(tmp_path / "new/red"), tmp_path, known_share=0.8)
    assert again["threshold"] == pytest.approx(held_out[-19])
    assert "unknown" not in predict(copy, str(tmp_path / "new/red"), tmp_path, known_share=0.99)
    assert {row["unknown"] for row in rows(tmp_path)} == {""}


def test_one_unreadable_file_does_not_cost_the_other_predictions(run, tmp_path, command):
    folder = add_photos(tmp_path / "new", ["red"], 2)
    (tmp_path / "new/cut.png").write_bytes((tmp_path / "new/red/0.png").read_bytes()[:60])
    flags = f"--workdir={run}", f"--predict={folder}", f"--output={tmp_path}"
    assert "cut.png" in command("eval.py", *flags).finish(1).split("were left out")[1]
    assert [row["class"] for row in rows(tmp_path)] == ["red", "red"]


def test_a_few_examples_teach_new_classes(run, tmp_path):
    support = add_photos(tmp_path / "support", ["pink"], 3)
    queries = add_photos(tmp_path / "queries", ["cyan", "pink"], 5)
    with pytest.raises(UserError, match="needs two or more"):
        predict(run, queries, tmp_path, support=support)
    add_photos(tmp_path / "support", ["cyan"], 1)
    arrays = predict(run, queries, tmp_path, support=support)
    assert list(arrays["classes"]) == ["cyan"] * 5 + ["pink"] * 5


WITHOUT_HYPERJAX = """
import sys
sys.modules.update(dict.fromkeys(["hyperjax", "flax", "optax", "orbax"]))  # importing them fails
import jax, numpy as np, pathlib
import jax.export
model = jax.export.deserialize(bytearray(pathlib.Path("model.jaxexport").read_bytes()))
assert model.platforms == ("cpu", "cuda", "tpu")
images = np.load("images.npy")
np.savez("outputs.npz", **model.call(images), one=model.call(images[:1])["logits"])
"""


def test_an_exported_model_runs_without_hyperjax(run, tmp_path, read):
    export(run, tmp_path)
    np.save(tmp_path / "images.npy", images := RANDOM.integers(0, 256, (5, 8, 8, 3), np.uint8))
    subprocess.run([sys.executable, "-I", "-c", WITHOUT_HYPERJAX], cwd=tmp_path, check=True)
    outputs, loaded = np.load(tmp_path / "outputs.npz"), load(run)
    expected = loaded(images)
    np.testing.assert_allclose(outputs["logits"], expected.logits, atol=1e-5)
    np.testing.assert_allclose(outputs["embeddings"], expected.embeddings, atol=1e-5)
    np.testing.assert_allclose(outputs["one"], expected.logits[:1], atol=1e-5)
    weights = safetensors.numpy.load_file(tmp_path / "weights.safetensors")
    chex.assert_trees_all_equal(weights, pytrees.flatten(loaded.variables))
    assert read(tmp_path, "model.json")["class_names"] == ["blue", "green", "red"]


@pytest.mark.parametrize(
    ("backbone", "head"),
    [
        ("lenet", "lorentz"),
        ("conv4", "busemann"),
        ("speednet", "linear"),
        ("resnet18", "poincare"),
        ("wrn-10-1", "prototypes"),
        ("poincare_resnet20", "poincare"),
    ],
)
def test_every_backbone_and_head_exports_for_any_batch(backbone, head, tiny_data):
    settings = {"data.path": str(tiny_data), "data.image_size": "17", "model.stem": "imagenet"}
    settings |= {"model.backbone": backbone, "model.head": head, "model.width": "2"}
    plan = prepare(load_config("digits", settings)[1])
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), plan.shapes)
    program = exporting.program.serialised(plan.run(zeros))
    assert str(jax.export.deserialize(bytearray(program)).out_avals[1]) == "float32[batch,3]"


def test_a_file_of_features_trains_a_head(tmp_path):
    labels = np.arange(60) % 3
    features = 50 * np.eye(5)[labels] + RANDOM.normal(size=(60, 5))
    np.savez(tmp_path / "all.npz", features=features, label=labels)
    config = config_of({"data.path": str(tmp_path / "all.npz"), "train.steps": "20"})
    workdir, results = train_and_evaluate(config, tmp_path / "run")
    assert results["test_accuracy"] == 1 and load(workdir).config.model.pretrained is None
    assert (load(workdir)(features).logits.argmax(-1) == labels).all()
    assert list(predict(workdir, str(tmp_path / "all.npz"))["classes"]) == list(map(str, labels))
    assert evaluate(workdir, Settings("accuracy"))["accuracy"].values["top1"] == 1
    np.savez(tmp_path / "narrow.npz", features=features[:, :4])
    with pytest.raises(UserError, match="one row of 5 features"):
        predict(workdir, str(tmp_path / "narrow.npz"))
    with pytest.raises(UserError, match="takes features"):
        predict(workdir, add_photos(tmp_path / "photos", ["red"], 1))
    with pytest.raises(UserError, match="NaN or infinite features in 60 rows"):
        prepare(config, arrays=(features * np.nan, labels))
