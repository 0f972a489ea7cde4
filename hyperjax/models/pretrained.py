"""ResNet weights from timm's safetensors files."""

import hashlib
import re
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from hyperjax.errors import UserError
from hyperjax.models.resnet import BLOCKS_PER_STAGE, ResNet

# ImageNet's statistics, which timm's ResNets were trained with.
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)

_TORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "variance": "running_var",
}


def load(name_or_file: str) -> tuple[ResNet, dict[str, Any], str]:
    """The ResNet that a file or a Hugging Face name holds, its variables, and their digest."""
    tensors = read_tensors(name_or_file)
    tensors = {k: v for k, v in tensors.items() if not re.search(r"^fc\.|num_batches_tracked$", k)}
    shapes = {name: tensor.shape for name, tensor in tensors.items()}
    for depth in BLOCKS_PER_STAGE:
        resnet = ResNet(depth)
        template = jax.eval_shape(resnet.init, jax.random.key(0), jnp.zeros((1, 32, 32, 3)))
        leaves = flatten_dict(template)
        if shapes == {_torch_name(path): _torch_shape(x.shape) for path, x in leaves.items()}:
            flat = {path: _from_torch(tensors[_torch_name(path)]) for path in sorted(leaves)}
            digest = hashlib.sha256(b"".join(x.tobytes() for x in flat.values())).hexdigest()
            return resnet, unflatten_dict(flat), digest[:16]
    raise UserError(f"{name_or_file} does not hold timm's plain resnet18, resnet34 or resnet50")


def read_tensors(name_or_file: str) -> dict[str, np.ndarray]:
    """Every tensor of the file, by its PyTorch name."""
    import safetensors.numpy

    path = Path(name_or_file).expanduser()
    if (path / "checkpoints").is_dir():
        raise UserError(
            f"{path} is a hyperjax work directory. model.pretrained takes timm's weights"
        )
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the .safetensors file that holds the weights")
    if not path.is_file():
        path = _download(name_or_file)
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{name_or_file} is not a safetensors file ({error}); pickles such as .pth are not read"
        ) from error


def _download(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or name.endswith(".safetensors"):
        raise UserError(f"{name} is neither a file nor a name such as timm/resnet18.a1_in1k")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # the hub's errors and its HTTP client's have no common base
        raise UserError(
            f"could not get {name} from Hugging Face ({str(error).splitlines()[0]}). "
            "Without a network, give the path of its model.safetensors."
        ) from error


def _torch_name(path: tuple[str, ...]) -> str:
    _, *modules, leaf = path
    return ".".join([*(module.replace("_", ".") for module in modules), _TORCH_NAMES[leaf]])


def _torch_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[3], shape[2], *shape[:2]) if len(shape) == 4 else shape


def _from_torch(tensor: np.ndarray) -> np.ndarray:
    """Kernels go from (out, in, height, width) to (height, width, in, out)."""
    return (tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor).astype(np.float32)
