"""What an export's folder promises to someone who has no hyperjax."""

import re
from pathlib import Path

import jax
import jax.export
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from hyperjax.cli.settings import load_config
from hyperjax.experiment import export, load, predict, train_and_evaluate

pytestmark = pytest.mark.usefixtures("quick_compilation")

PAGE = Path(__file__).parents[2] / "docs/export.md"
RANDOM = np.random.default_rng(0)


def smooth(channels, peak=255, dtype=np.uint8):
    """An image of 24 × 15 pixels with gradients, so that a wrong crop or scale shows."""
    rows, columns = np.mgrid[0:1:15j, 0:1:24j]
    a, b, c = RANDOM.uniform(0, 1 / 3, (3, channels))
    return np.squeeze(peak * (a + b * rows[..., None] + c * columns[..., None])).astype(dtype)


@pytest.fixture(scope="module", params=["colour, cropped", "grey, 12 bits, padded"])
def exported(request, tmp_path_factory):
    folder, is_colour = tmp_path_factory.mktemp("export"), request.param.startswith("colour")
    for index in range(90):
        (classes := folder / "photos" / "abc"[index % 3]).mkdir(parents=True, exist_ok=True)
        pixels = smooth(3) if is_colour else smooth(1, 4095, np.uint16)
        Image.fromarray(pixels).save(classes / f"{index}.png")
    settings = {"data.path": str(folder / "photos"), "data.validation_fraction": "0.35"}
    settings |= {"model.backbone": "flatten", "data.image_size": "8", "train.steps": "10"}
    settings |= {"data.crop_fraction": "0.8"} if is_colour else {"data.fit": "pad"}
    train_and_evaluate(
        load_config("digits", settings | {"train.batch_size": "8"})[1], folder / "run"
    )
    export(folder / "run", folder / "exported")
    return folder


def snippets():
    return re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)


def test_the_documented_code_gives_what_predict_does(exported, monkeypatch, tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(smooth(3)).save(exported / "photo.jpg", exif=turned)
    Image.fromarray(smooth(4)).save(tmp_path / "transparent.png")
    Image.fromarray(smooth(3)).quantize(8).save(tmp_path / "palette.png", transparency=0)
    Image.fromarray(smooth(1, 4095, np.uint16)).save(tmp_path / "deep.png")
    hole = smooth(1, 4095, np.uint16)
    hole[5:9, 8:14] = 0
    Image.fromarray(hole).save(tmp_path / "deep and transparent.png", transparency=0)
    Image.fromarray(RANDOM.integers(0, 256, (200, 300, 3), np.uint8)).save(tmp_path / "large.jpg")
    Image.fromarray(smooth(1)).save(tmp_path / "grey.png")
    files = [exported / "photo.jpg", *sorted(tmp_path.iterdir())]
    expected, names = predict(exported / "run", list(map(str, files)), tmp_path), {}
    monkeypatch.chdir(exported)
    for code in snippets():
        if "onnxruntime" not in code:
            exec(code, names)
    found = names["model"].call(np.stack([names["read"](file) for file in expected["files"]]))
    for name in "embeddings", "probabilities", "outlier_scores":
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5)
    assert names["about"]["outlier_threshold"] == expected["threshold"]
    assert names["about"]["jax_version"] == jax.__version__


def test_the_weights_and_the_description_give_the_logits(exported, read):
    about = read(exported / "exported", "model.json")
    weights = safetensors.numpy.load_file(exported / "exported/weights.safetensors")
    assert (about["model"]["backbone"], about["model"]["head"]) == ("flatten", "poincare")
    images = RANDOM.integers(0, 256, (5, *about["preprocessing"]["shape"]), np.uint8)
    given, s = about["preprocessing"]["applied_by_the_model"], about["feature_norm"]
    f = ((images / 255 - given["mean"]) / given["std"]).reshape(5, -1) * about["model"][
        "feature_scale"
    ]
    v = s * (f - weights["batch_stats.statistics.mean"]) / weights["batch_stats.statistics.scale"]
    length, c = np.linalg.norm(v, axis=1, keepdims=True), about["curvature"] * s**2
    x = np.tanh(c**0.5 * np.minimum(length, about["clip_radius"]) / s) / c**0.5 * v / length
    p, a = -weights["params.head.p.value"], weights["params.head.a"]
    xp, xx, pp = (x @ p.T)[..., None], np.sum(x**2, 1)[:, None, None], np.sum(p**2, 1)[:, None]
    z = ((1 + 2 * c * xp + c * xx) * p + (1 - c * pp) * x[:, None]) / (
        1 + 2 * c * xp + c**2 * xx * pp
    )
    size = np.linalg.norm(a, axis=1)
    sinh = 2 * c**0.5 * np.sum(z * a, -1) / ((1 - c * np.sum(z**2, -1)) * size)
    logits = np.exp(weights["params.gain.theta"] / 5) * 2 * size / c**0.5 * np.arcsinh(sinh)
    np.testing.assert_allclose(logits, load(exported / "run").on_inputs(images).logits, atol=1e-4)
