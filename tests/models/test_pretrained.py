import json

import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file
from scipy import special

from hyperjax.cli.settings import load_config
from hyperjax.errors import UserError
from hyperjax.experiment.delta import feature_extractor
from hyperjax.experiment.starting.resolve import resolve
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


def described(folder, architecture, **changes):
    inputs = {"mean": [0.5] * 3, "std": [0.25] * 3, "input_size": [3, 8, 8], "crop_pct": 0.9}
    config = {"architecture": architecture, "pretrained_cfg": inputs} | changes
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def vit_tensors(registers):
    """Two blocks of width 6, on 2 × 2 patches of 4 pixels, under timm's names."""
    shapes = {"cls_token": (1, 1, 6), "pos_embed": (1, 4 if registers else 5, 6)}
    layers = {"patch_embed.proj": (6, 3, 4, 4), "norm": (6,), "head": (9, 6)}
    for block in ("blocks.0", "blocks.1"):
        sizes = {"norm1": (6,), "attn.qkv": (18, 6), "attn.proj": (6, 6), "norm2": (6,)}
        sizes |= {"mlp.fc1": (24, 6), "mlp.fc2": (6, 24)}
        layers |= {f"{block}.{name}": shape for name, shape in sizes.items()}
        if registers:
            shapes |= {
                f"{block}.ls1.gamma": (6,),
                f"{block}.ls2.gamma": (6,),
                "reg_token": (1, 4, 6),
            }
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(0)
    return {name: random.standard_normal(shape, "f") / 2 for name, shape in shapes.items()}


def vit_features(w, x):
    """The whole transformer on one image in float64, with Pillow's resampling of the positions."""

    def linear(x, name):
        return x @ w[f"{name}.weight"].reshape(len(w[f"{name}.bias"]), -1).T + w[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    rows, columns = len(x) // 4, x.shape[1] // 4
    patches = x.reshape(rows, 4, columns, 4, 3).transpose(0, 2, 4, 1, 3).reshape(-1, 48)
    planes = (Image.fromarray(plane.reshape(2, 2).copy()) for plane in w["pos_embed"][0, -4:].T)
    positions = np.stack([plane.resize((columns, rows), Image.BICUBIC) for plane in planes], -1)
    prefix = [w["cls_token"][0] + w["pos_embed"][0, :1]]
    prefix = [w["cls_token"][0], w["reg_token"][0]] if "reg_token" in w else prefix
    x = np.vstack([*prefix, linear(patches, "patch_embed.proj") + positions.reshape(-1, 6)])
    for block in ("blocks.0", "blocks.1"):
        q, k, v = (
            np.hsplit(each, 3)
            for each in np.hsplit(linear(norm(x, f"{block}.norm1"), f"{block}.attn.qkv"), 3)
        )
        y = np.hstack([special.softmax(q[i] @ k[i].T / 2**0.5, -1) @ v[i] for i in range(3)])
        x = x + w.get(f"{block}.ls1.gamma", 1) * linear(y, f"{block}.attn.proj")
        y = linear(norm(x, f"{block}.norm2"), f"{block}.mlp.fc1")
        x = x + w.get(f"{block}.ls2.gamma", 1) * linear(y * special.ndtr(y), f"{block}.mlp.fc2")
    return norm(x, "norm")[0]


@pytest.mark.parametrize(
    ("architecture", "sides"),
    [("vit_tiny_patch4_8", (8, 8)), ("vit_tiny_patch4_reg4_dinov2", (12, 20))],
)
def test_a_vit_is_ported_with_its_own_preprocessing_at_any_size(tmp_path, architecture, sides):
    weights = vit_tensors("reg4" in architecture)
    save(weights, tmp_path / "model.safetensors")
    extract, preprocessing = feature_extractor(described(tmp_path, architecture))
    assert (preprocessing.shape, preprocessing.crop_fraction) == ((8, 8, 3), 0.9)
    image = np.random.default_rng(1).random((*sides, 3))
    features = jax.jit(lambda extract: extract(image[None]))(extract)[0]
    np.testing.assert_allclose(features, vit_features(weights, 4 * image - 2), atol=1e-4)
    with pytest.raises(UserError, match=r"set data\.image_size to a multiple, such as 12"):
        jax.eval_shape(lambda: extract(np.zeros((1, 11, 11, 3))))


def test_a_config_takes_the_models_architecture_and_crop(tensors, tmp_path):
    save(tensors, tmp_path / "model.safetensors")
    settings = {"model.pretrained": described(tmp_path, "resnet18")}
    config, model = resolve(load_config("finetune", settings)[1], None)
    assert (config.model.stem, config.data.crop_fraction, model.std[0]) == ("imagenet", 0.9, 0.25)
    with pytest.raises(UserError, match=r"need --config\.model\.backbone=resnet18"):
        resolve(load_config("finetune", settings | {"model.backbone": "resnet50"})[1], None)


@pytest.mark.parametrize(
    ("architecture", "changes", "message"),
    [
        ("resnetblur18", {}, "is a resnetblur18. These are ported"),
        ("resnet18", {"global_pool": "max"}, "global_pool='max', and only the plain one"),
        ("resnet18", {"model_args": {"output_stride": 8}}, "output_stride=8"),
        ("resnet34", {}, "does not hold timm's plain resnet34"),
        ("resnet18", {"pretrained_cfg": {}}, "is not a timm model"),
    ],
)
def test_a_model_that_would_load_and_be_wrong_is_refused(
    file, tmp_path, architecture, changes, message
):
    (tmp_path / "model.safetensors").symlink_to(file)
    with pytest.raises(UserError, match=message):
        pretrained.load(described(tmp_path, architecture, **changes))


def test_other_files_are_refused(tmp_path):
    (tmp_path / "model.pth").write_bytes(b"\x80\x04not to be unpickled")
    for source, message in [
        (save(vit_tensors(0), tmp_path / "vit.safetensors"), "needs the model's config.json"),
        (tmp_path / "model.pth", "not a safetensors file"),
        (tmp_path / "absent.safetensors", "neither a file nor a name"),
    ]:
        with pytest.raises(UserError, match=message):
            pretrained.load(str(source))


def test_a_transformers_model_is_refused_before_its_weights_are_fetched(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"model_type": "dinov2"}')
    (tmp_path / "model.safetensors").write_bytes(b"")
    fetched = []
    monkeypatch.setattr(pretrained, "_download", lambda _, x: fetched.append(x) or tmp_path / x)
    for name in (str(tmp_path), "facebook/dinov2-small"):
        with pytest.raises(UserError, match=r"such as timm/vit_small_patch14_dinov2\.lvd142m"):
            pretrained.load(name)
    assert fetched == ["config.json"]
