import chex
import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

from hyperjax.cli.settings import load_config
from hyperjax.errors import UserError
from hyperjax.experiment import load, train_and_evaluate
from hyperjax.experiment.pretrained import feature_extractor
from hyperjax.models import pretrained

pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture(scope="module")
def tensors():
    """Random weights under the names and shapes of timm's resnet18."""
    random, tensors = np.random.default_rng(0), {"fc.bias": np.zeros(1000, np.float32)}

    def add(conv, norm, *shape):
        tensors[f"{conv}.weight"] = random.standard_normal(shape, "f") / np.float32(
            np.prod(shape[1:]) ** 0.5
        )
        tensors[f"{norm}.num_batches_tracked"] = np.zeros((), np.int64)
        for name, low in {
            "weight": 0.5,
            "bias": -0.3,
            "running_mean": -0.5,
            "running_var": 0.5,
        }.items():
            tensors[f"{norm}.{name}"] = random.random(shape[0], "f") + low

    add("conv1", "bn1", 64, 3, 7, 7)
    for block, before, after in blocks():
        add(f"{block}.conv1", f"{block}.bn1", after, before, 3, 3)
        add(f"{block}.conv2", f"{block}.bn2", after, after, 3, 3)
        if before != after:
            add(f"{block}.downsample.0", f"{block}.downsample.1", after, before, 1, 1)
    return tensors


def blocks():
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return [(f"layer{i // 2 + 1}.{i % 2}", widths[i], widths[i + 1]) for i in range(8)]


def save(tensors, path):
    save_file(tensors, path)
    return str(path)


@pytest.fixture(scope="module")
def file(tensors, tmp_path_factory):
    return save(tensors, tmp_path_factory.mktemp("weights") / "model.safetensors")


def pytorch_features(w, x):
    """ResNet-18 on one channels-first image, by PyTorch's definitions of its layers."""

    def windows(x, size, stride):
        padded = np.pad(x, [(0, 0), *[(size // 2,) * 2] * 2])
        view = np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(1, 2))
        return view[:, ::stride, ::stride]

    def layer(x, conv, norm, stride):
        kernel = w[f"{conv}.weight"]
        x = np.tensordot(windows(x, kernel.shape[-1], stride), kernel, [(0, 3, 4), (1, 2, 3)])
        x = (x - w[f"{norm}.running_mean"]) / np.sqrt(w[f"{norm}.running_var"] + 1e-5)
        return (x * w[f"{norm}.weight"] + w[f"{norm}.bias"]).transpose(2, 0, 1)

    x = windows(layer(x, "conv1", "bn1", 2).clip(0), 3, 2).max((3, 4))
    for block, before, after in blocks():
        y = layer(x, f"{block}.conv1", f"{block}.bn1", after // before).clip(0)
        if before != after:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (x + layer(y, f"{block}.conv2", f"{block}.bn2", 1)).clip(0)
    return x.mean((1, 2))


def test_the_port_computes_what_pytorch_would(tensors, file):
    extract, preprocessing = feature_extractor(file)
    image = np.random.default_rng(1).random((40, 34, 3), "f")
    normalised = ((image - preprocessing.mean) / preprocessing.std).transpose(2, 0, 1)
    features = jax.jit(lambda extract: extract(image[None]))(extract)[0]
    np.testing.assert_allclose(features, pytorch_features(tensors, normalised), atol=1e-4)


def test_a_frozen_backbone_stays_as_loaded_while_the_head_learns(file, tiny_data, tmp_path, read):
    settings = {"data.path": str(tiny_data), "data.image_size": "8", "model.pretrained": file}
    settings |= {"train.steps": "6", "train.batch_size": "96", "train.learning_rate": "1e-3"}
    config = load_config("finetune", settings)[1]
    train_and_evaluate(config, tmp_path)
    run = load(tmp_path)
    backbone = {name: values["backbone"] for name, values in run.variables.items()}
    chex.assert_trees_all_equal(backbone, pretrained.load(file)[1])
    assert run.preprocessing.mean == pretrained.MEAN
    assert read(tmp_path, "loss")[-1] < read(tmp_path, "loss")[0]

    config.model.backbone = "resnet50"
    with pytest.raises(UserError, match=r"need --config\.model\.backbone=resnet18"):
        train_and_evaluate(config, tmp_path / "other")


def test_what_is_not_a_plain_resnet_is_refused(tensors, tmp_path):
    extra = save(tensors | {"layer1.0.se.fc1.bias": np.ones(4, "f")}, tmp_path / "se.safetensors")
    (tmp_path / "model.pth").write_bytes(b"\x80\x04not to be unpickled")
    for source, message in [
        (extra, "does not hold timm's plain resnet18"),
        (tmp_path / "model.pth", "not a safetensors file"),
        (tmp_path / "absent.safetensors", "neither a file nor a name"),
    ]:
        with pytest.raises(UserError, match=message):
            pretrained.load(str(source))
