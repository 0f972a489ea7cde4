"""timm's models: the architecture and preprocessing from `config.json`, and the weights."""

import functools
import hashlib
import json
import logging
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from hyperjax.errors import UserError
from hyperjax.models.resnet import ResNet
from hyperjax.models.vgg import VGG16
from hyperjax.models.vit import ViT

Tensors = dict[str, np.ndarray]

_VIT = re.compile(r"(?:vit|deit)_(tiny|small|base|large|huge)_patch\d+_(?:\d+|(?:reg4_)?dinov2)")
_HEADS = {"tiny": 3, "small": 6, "base": 12, "large": 16, "huge": 16}
_CLASSIFIER = re.compile(r"^(fc|head)\.|num_batches_tracked$|^mask_token$")
_TORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "mean": "running_mean",
    "variance": "running_var",
}
_IMAGENET = {
    "mean": (0.485, 0.456, 0.406),
    "std": (0.229, 0.224, 0.225),
    "input_size": (3, 224, 224),
    "crop_pct": 0.95,
}

logger = logging.getLogger(__name__)


class Pretrained(NamedTuple):
    """A backbone with its weights, and how its training images were prepared.

    Attributes:
        settings: The keys of a config that build `backbone`.
        fingerprint: A hash of the weights.
    """

    backbone: nn.Module
    settings: dict[str, Any]
    variables: dict[str, Any]
    fingerprint: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    image_size: int
    crop_fraction: float


def load(name_or_path: str) -> Pretrained:
    """From a Hugging Face name, a `.safetensors` file with its `config.json`, or their folder."""
    found = _locate(name_or_path)
    return _read(name_or_path, *found, tuple(file.stat().st_ctime_ns for file in found if file))


@functools.lru_cache(1)  # The runs of a sweep read the files once, unless `times` changes.
def _read(name_or_path: str, weights: Path, description: Path | None, times: tuple) -> Pretrained:
    tensors = {k: v for k, v in read_tensors(weights).items() if not _CLASSIFIER.search(k)}
    try:
        config = json.loads(description.read_text()) if description else _assumed(weights, tensors)
        backbone, settings = _architecture(config, tensors)
        inputs = config["pretrained_cfg"]
        mean, std = (tuple(map(float, inputs[key])) for key in ("mean", "std"))
        size, crop = int(inputs["input_size"][-1]), min(float(inputs.get("crop_pct", 0.875)), 1.0)
        if not (len(mean) == len(std) == 3 and min(*std, crop, size) > 0):
            raise ValueError("its mean, std, input_size or crop_pct cannot be right")
    except UserError as error:
        raise UserError(f"{name_or_path} {error}") from None
    except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
        raise UserError(
            f"{name_or_path} is not a timm model with its config.json: {error!r}"
        ) from None
    if (flat := _port(backbone, tensors, size)) is None:
        raise UserError(f"{name_or_path} does not hold timm's plain {config['architecture']}")
    state = hashlib.sha256()
    for leaf in flat.values():
        state.update(leaf.data)
    fingerprint = state.hexdigest()[:16]
    return Pretrained(backbone, settings, unflatten_dict(flat), fingerprint, mean, std, size, crop)


def read_tensors(file: Path) -> Tensors:
    """Every tensor of the file, by its PyTorch name."""
    import safetensors.numpy

    try:
        return safetensors.numpy.load_file(file)
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{file} is not a safetensors file ({error}); pickles such as .pth are not read"
        ) from error


def _locate(name_or_path: str) -> tuple[Path, Path | None]:
    """The weights, and their `config.json` if they have one."""
    path = Path(name_or_path).expanduser()
    if (path / "checkpoints").is_dir():
        raise UserError(
            f"{path} is a hyperjax work directory. Give it as model.init_from; model.pretrained "
            "takes timm's weights"
        )
    if path.is_dir() and not (path := path / "model.safetensors").is_file():
        raise UserError(f"{path.parent} is a folder with no model.safetensors")
    if path.is_file():
        beside = path.with_name("config.json") if path.with_name("config.json").is_file() else None
        _refuse_transformers(name_or_path, beside)
        return path, beside
    description = _download(name_or_path, "config.json")
    _refuse_transformers(name_or_path, description)  # before the weights are downloaded
    return _download(name_or_path, "model.safetensors"), description


def _refuse_transformers(name: str, description: Path | None) -> None:
    if (
        description
        and b'"model_type"' in (text := description.read_bytes())
        and b"pretrained_cfg" not in text
    ):
        example = "vit_small_patch14_dinov2.lvd142m" if b"dinov2" in text else "resnet50.a1_in1k"
        raise UserError(
            f"{name} is in the format of the transformers library. Give the same model's name in "
            f"timm, such as timm/{example}."
        )


def _download(name: str, file: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or name.endswith(".safetensors"):
        raise UserError(f"{name} is neither a file nor a name such as timm/resnet18.a1_in1k")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, file))
    except Exception as error:  # the hub's errors and its HTTP client's have no common base
        raise UserError(
            f"could not get {name} from Hugging Face ({str(error).splitlines()[0]}). Without a "
            "network, give the path of a folder with its model.safetensors and config.json."
        ) from error


def _assumed(weights: Path, tensors: Tensors) -> dict[str, Any]:
    """Guess a ResNet's missing config: the depth from its weights, and ImageNet's preprocessing."""
    if "layer1.0.conv1.weight" not in tensors:
        raise UserError("needs the model's config.json in the same folder")
    depth = (
        50 if "layer1.0.conv3.weight" in tensors else 34 if "layer1.2.bn1.bias" in tensors else 18
    )
    logger.warning(
        "%s has no config.json beside it, so it is read as a plain resnet%d with ImageNet's "
        "normalisation.",
        weights,
        depth,
    )
    return {"architecture": f"resnet{depth}", "pretrained_cfg": _IMAGENET}


def _architecture(config: dict[str, Any], tensors: Tensors) -> tuple[nn.Module, dict[str, Any]]:
    name, vit = config["architecture"], _VIT.fullmatch(config["architecture"])
    changes = {"global_pool": config.get("global_pool"), **config.get("model_args", {})}
    usual = {"global_pool": (None, "token" if vit else "avg")}
    for key, value in changes.items():
        if key not in ("img_size", "num_classes") and value not in usual.get(key, ()):
            raise UserError(f"is a {name} with {key}={value!r}, and only the plain one is ported")
    if name in ("resnet18", "resnet34", "resnet50"):
        settings = {"model.backbone": name, "model.stem": "imagenet", "model.width": 64}
        return ResNet(int(name[-2:])), settings
    if name == "vgg16":
        return VGG16(), {"model.backbone": name}
    if vit is None:
        raise UserError(
            f"is a {name}. These are ported: resnet18, resnet34, resnet50, vgg16, and plain ViTs "
            "such as vit_base_patch16_224, deit_small_patch16_224 and vit_small_patch14_dinov2"
        )
    width, _, patch, _ = tensors["patch_embed.proj.weight"].shape
    fields = {
        "width": width,
        "depth": sum(key.endswith("attn.qkv.weight") for key in tensors),
        "heads": _HEADS[vit[1]],
        "patch": patch,
        "grid": math.isqrt(tensors["pos_embed"].shape[1]),
        "layer_scale": "blocks.0.ls1.gamma" in tensors,
        "registers": tensors["reg_token"].shape[1] if "reg_token" in tensors else 0,
    }
    return ViT(**fields), {"model.backbone": "vit", "model.backbone_args": fields}


def _port(backbone: nn.Module, tensors: Tensors, size: int) -> dict[tuple, np.ndarray] | None:
    """The tensors by their paths in the backbone, or None if any name or shape differs."""
    images = jax.ShapeDtypeStruct((1, size, size, 3), jnp.float32)
    leaves = flatten_dict(jax.eval_shape(backbone.init, jax.random.key(0), images))
    names = {path: "_".join([*path[1:-1], _TORCH_NAMES.get(path[-1], path[-1])]) for path in leaves}
    found = {name.replace(".", "_"): _from_torch(tensor) for name, tensor in tensors.items()}
    if {names[path]: x.shape for path, x in leaves.items()} != {
        k: x.shape for k, x in found.items()
    }:
        return None
    return {path: np.ascontiguousarray(found[names[path]], np.float32) for path in sorted(leaves)}


def _from_torch(tensor: np.ndarray) -> np.ndarray:
    """Kernels go from (out, in, height, width) to (height, width, in, out)."""
    return tensor.transpose({4: (2, 3, 1, 0), 2: (1, 0)}.get(tensor.ndim, range(tensor.ndim)))
