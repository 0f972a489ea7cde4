"""`make test-onnx` runs this file with the extra `onnx`, which needs an environment of its own.

ONNX_PYTHON names an interpreter that has ONNX Runtime and no JAX.
"""

import dataclasses
import os
import subprocess

import jax
import numpy as np
import pytest

from hyperjax.cli.settings import load_config
from hyperjax.errors import UserError
from hyperjax.experiment import export, predict, train_and_evaluate
from hyperjax.experiment.exporting import to_onnx
from hyperjax.experiment.starting.start import prepare

pytestmark = pytest.mark.usefixtures("quick_compilation")

WITHOUT_JAX = """
import importlib.util, numpy as np, onnxruntime
assert importlib.util.find_spec("jax") is None
session, inputs = onnxruntime.InferenceSession("model.onnx"), np.load("inputs.npy")
names = [output.name for output in session.get_outputs()]
parts = [session.run(names, {"inputs": part}) for part in (inputs[:1], inputs[1:])]
np.savez("outputs.npz", **{name: np.concatenate(both) for name, *both in zip(names, *parts)})
"""


def under_onnx_runtime(folder, inputs):
    np.save(folder / "inputs.npy", inputs)
    subprocess.run([os.environ["ONNX_PYTHON"], "-I", "-c", WITHOUT_JAX], cwd=folder, check=True)
    return np.load(folder / "outputs.npz")


def images(count, side):
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)


@pytest.mark.parametrize("takes_features", [False, True])
def test_a_trained_run_gives_what_predict_does(takes_features, tiny_data, tmp_path):
    pixels, labels = np.load(tiny_data / "train.npz").values()
    inputs = np.float32(pixels[:, 0, 0]) * np.float32([1, 10, 100]) if takes_features else pixels
    np.savez(
        tmp_path / "all.npz", **{"features" if takes_features else "image": inputs}, label=labels
    )
    settings = {"data.path": str(tmp_path / "all.npz"), "data.validation_fraction": "0.3"}
    settings |= {"train.steps": "30", "train.batch_size": "8", "model.backbone": "wrn-10-1"}
    run, _ = train_and_evaluate(load_config("digits", settings)[1], tmp_path / "run")
    assert export(run, tmp_path)[-1].name == "model.onnx"
    found, expected = under_onnx_runtime(tmp_path, inputs), predict(run, str(tmp_path / "all.npz"))
    for name in "embeddings", "probabilities", "outlier_scores":
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4)


def untrained(tiny_data, backbone, head, side=32, **more):
    settings = {"data.path": str(tiny_data), "data.image_size": str(side), "model.width": "4"}
    settings |= {"model.backbone": backbone, "model.head": head, "model.stem": "imagenet"}
    plan = prepare(load_config("digits", settings | more)[1])
    return plan.run(plan.first_variables())


@pytest.mark.parametrize(
    ("backbone", "head", "more"),
    [
        ("lenet", "poincare", {"model.curvature_mode": "learned"}),
        ("conv4", "busemann", {}),
        ("speednet", "linear", {"train.label_smoothing": "0.1"}),
        ("resnet18", "lorentz", {}),
        ("resnet50", "prototypes", {}),
        ("wrn-10-1", "prototypes", {"model.feature_dim": "2"}),
        (
            "vit",
            "poincare",
            {"model.backbone_args.depth": "2", "model.backbone_args.registers": "2"},
        ),
        ("vgg16", "poincare", {"data.image_size": "224"}),
        ("flatten", "poincare", {}),
        ("poincare_resnet20", "poincare", {}),
        ("lorentz_resnet18", "lorentz", {}),
    ],
)
def test_every_backbone_and_head_in_plain_mode(backbone, head, more, tiny_data, tmp_path):
    run = untrained(tiny_data, backbone, head, **more)
    (tmp_path / "model.onnx").write_bytes(to_onnx.convert_here(run))
    inputs = images(3, run.preprocessing.shape[0])
    found, expected = under_onnx_runtime(tmp_path, inputs), jax.jit(run.forward)(inputs / 255)
    assert np.ptp(expected.logits, axis=0).max() > 1e-3
    np.testing.assert_allclose(found["logits"], expected.logits, atol=1e-4)
    np.testing.assert_allclose(found["embeddings"], expected.embeddings, atol=1e-4)


def test_a_wrong_conversion_is_refused_in_plain_mode(tiny_data, monkeypatch):
    import jax2onnx

    def halving(function, *args, real=jax2onnx.to_onnx, **kwargs):
        return real(lambda batch: [x / 2 for x in function(batch)], *args, **kwargs)

    monkeypatch.setattr(jax2onnx, "to_onnx", halving)
    with pytest.raises(ValueError, match="other embeddings than JAX"):
        to_onnx.convert_here(untrained(tiny_data, "flatten", "linear"))


def test_a_failure_of_the_child_is_one_clear_error(tiny_data, tmp_path):
    run = dataclasses.replace(untrained(tiny_data, "flatten", "linear"), workdir=tmp_path)
    with pytest.raises(UserError, match=r"model\.onnx is not: .*config\.json"):
        to_onnx.convert_in_child(run)
