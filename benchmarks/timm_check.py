"""The ported ResNets' logits beside timm's: python benchmarks/timm_check.py FOLDER_OF_IMAGES"""

import sys

import numpy as np
import timing
import timm
import torch

from hyperjax import data
from hyperjax.experiment.inference import apply_to_pixels
from hyperjax.experiment.pretrained import feature_extractor
from hyperjax.models import pretrained


def compare(name: str, folder: str) -> list[str]:
    extract, preprocessing = feature_extractor(f"timm/{name}")
    images = data.load_images(folder, preprocessing)[0][:]
    tensors = pretrained.read_tensors(f"timm/{name}")
    ours = apply_to_pixels(extract, images) @ tensors["fc.weight"].T + tensors["fc.bias"]

    model = timm.create_model(name, pretrained=True).eval()
    statistics = timm.data.resolve_model_data_config(model)
    inputs = np.float32((images / 255 - statistics["mean"]) / statistics["std"])
    with torch.no_grad():
        theirs = model(torch.tensor(inputs).permute(0, 3, 1, 2)).numpy()
    error = np.abs(ours - theirs).max()
    return [name, str(len(images)), f"{error:.1e}", timing.verdict(error < 1e-3)]


if __name__ == "__main__":
    timing.print_setting("torch", "timm")
    timing.print_table(
        ["weights", "images", "largest difference in a logit", "target: 1e-3"],
        [compare(name, sys.argv[1]) for name in ("resnet18.a1_in1k", "resnet50.a1_in1k")],
    )
