"""Ported backbones beside timm's: python benchmarks/timm_check.py FOLDER_OF_IMAGES [CASE ...]

For each, the largest difference in a feature, and the time to extract the features of a batch.
"""

import functools
import sys

import numpy as np
import timing
import timm
import torch

from hyperjax import data
from hyperjax.cli.launch import use_huge_pages
from hyperjax.experiment.delta import feature_extractor
from hyperjax.experiment.run.inference import for_pixels

CASES = {
    "dinov2-140": ("vit_small_patch14_dinov2.lvd142m", 140),
    "dinov2-224": ("vit_small_patch14_dinov2.lvd142m", 224),
    "vit-tiny": ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 224),
    "resnet18": ("resnet18.a1_in1k", 224),
    "resnet50": ("resnet50.a1_in1k", 224),
    "vgg16": ("vgg16.tv_in1k", 224),
    # No constant was chosen with these.
    "dinov2-98": ("vit_small_patch14_dinov2.lvd142m", 98),
    "vit-tiny-384": ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 384),
}


def compare(name: str, size: int, folder: str) -> list[str]:
    extract, own = feature_extractor(f"timm/{name}")
    preprocessing = data.Preprocessing((size, size, 3), own.crop_fraction, own.mean, own.std)
    images = data.load_images(folder, preprocessing)[0][:]

    resized = {"img_size": size} if name.startswith("vit") else {}
    model = timm.create_model(name, pretrained=True, num_classes=0, **resized).eval()
    model = model.to(memory_format=torch.channels_last)
    statistics = timm.data.resolve_model_data_config(model)
    mean, std = (torch.tensor(statistics[key]) for key in ("mean", "std"))

    @torch.inference_mode()
    def theirs(batch_size: int) -> np.ndarray:
        batches = torch.tensor(images).split(batch_size)
        return np.vstack([model(((x / 255 - mean) / std).permute(0, 3, 1, 2)) for x in batches])

    ours = for_pixels(extract)
    error = np.abs(ours(images) - theirs(8)).max()
    works = {f"timm {n}": timing.Work(functools.partial(theirs, n)) for n in (8, len(images))}
    seconds = timing.best_seconds({"ours": timing.Work(lambda: ours(images)), **works})
    mine, other = seconds.pop("ours"), min(seconds.values())
    speeds = [timing.figure(len(images) / each) for each in (mine, other)]
    return [
        name,
        str(size),
        f"{error:.1e}",
        timing.verdict(error < 1e-3),
        *speeds,
        f"{other / mine:.2f}×",
    ]


if __name__ == "__main__":
    use_huge_pages()
    timing.print_setting("torch", "timm")
    timing.print_table(
        [
            "weights",
            "side",
            "largest difference",
            "target: 1e-3",
            "images/s",
            "timm's",
            "faster by",
        ],
        (compare(*CASES[case], sys.argv[1]) for case in sys.argv[2:] or CASES),
    )
