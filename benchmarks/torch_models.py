"""hyperjax's backbones and Muon in PyTorch, to time beside ours."""

import itertools
from collections.abc import Iterable

import torch
from ml_collections import ConfigDict
from torch import nn


def backbone(model: ConfigDict, shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """The backbone for images of `shape`, channels last, and the length of its features."""
    build = {
        "lenet": lenet,
        "conv4": conv4,
        "speednet": speednet,
        "resnet18": resnet,
        "resnet20": resnet,
    }
    module = nn.Sequential(*build.get(model.backbone, wide_resnet)(model, shape[-1]), nn.Flatten())
    with torch.no_grad():
        return module, module(torch.zeros(2, shape[-1], *shape[:2])).shape[-1]


def conv(before: int, after: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(before, after, size, stride, (size - 1) // 2, bias=False)


def norm_relu(channels: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


class Sum(nn.Module):
    def __init__(self, first: nn.Module, *second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, nn.Sequential(*second)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.first(x) + self.second(x)


def lenet(model: ConfigDict, inputs: int) -> Iterable[nn.Module]:
    for before, after in (inputs, 20), (20, 50):
        yield from (nn.Conv2d(before, after, 5), nn.MaxPool2d(2), nn.ReLU())
    yield from (nn.Flatten(), nn.LazyLinear(100), nn.ReLU(), nn.Linear(100, 100), nn.ReLU())
    yield nn.Linear(100, 64)


def conv4(model: ConfigDict, inputs: int) -> Iterable[nn.Module]:
    widths = [inputs, *[model.width] * 3, model.feature_dim or model.width]
    for before, after in itertools.pairwise(widths):
        yield from (conv(before, after, 3), nn.BatchNorm2d(after), nn.MaxPool2d(2), nn.ReLU())
    yield nn.AdaptiveMaxPool2d(1)


def resnet(model: ConfigDict, inputs: int) -> Iterable[nn.Module]:
    before = model.width
    if model.stem == "imagenet":
        yield from (conv(inputs, before, 7, 2), norm_relu(before), nn.MaxPool2d(3, 2, 1))
    else:
        yield from (conv(inputs, before, 3), norm_relu(before))
    stages, blocks = (4, 2) if model.backbone == "resnet18" else (3, 3)
    for stage, _ in itertools.product(range(stages), range(blocks)):
        after = model.width * 2**stage
        stride, shortcut = after // before, nn.Identity()
        if stride > 1:
            shortcut = nn.Sequential(conv(before, after, 1, stride), nn.BatchNorm2d(after))
        first = conv(before, after, 3, stride), norm_relu(after)
        yield Sum(shortcut, *first, conv(after, after, 3), nn.BatchNorm2d(after))
        yield nn.ReLU(inplace=True)
        before = after
    yield nn.AdaptiveAvgPool2d(1)


def wide_resnet(model: ConfigDict, inputs: int) -> Iterable[nn.Module]:
    depth, width = map(int, model.backbone.split("-")[1:])
    yield conv(inputs, before := 16, 3)
    for stage, block in itertools.product(range(3), range((depth - 4) // 6)):
        after, stride = 16 * width * 2**stage, 2 if stage > 0 and block == 0 else 1
        first = conv(before, after, 3, stride), norm_relu(after), nn.Dropout(model.dropout)
        if before == after:
            yield Sum(nn.Identity(), norm_relu(before), *first, conv(after, after, 3))
        else:
            yield norm_relu(before)
            yield Sum(conv(before, after, 1, stride), *first, conv(after, after, 3))
        before = after
    yield from (norm_relu(before), nn.AdaptiveAvgPool2d(1))


def speednet(model: ConfigDict, inputs: int) -> Iterable[nn.Module]:
    """At 32 px its 2 × 2 layer computes the same 6 × 6 outputs as ours."""

    def activate(channels: int) -> nn.Module:
        return nn.Sequential(nn.BatchNorm2d(channels), nn.SiLU())

    before = 8 * inputs
    yield from (conv(inputs, before, 2).requires_grad_(False), nn.SiLU())
    for sizes, widths in ((3, 1, 1), (1, 1)), ((3, 3, 1), (4, 3)), ((2, 3, 3), (12, 8)):
        outer, inner = (model.width * factor for factor in widths)
        yield from (conv(before, outer, sizes[0]), nn.MaxPool2d(2), activate(outer))
        first = conv(outer, inner, sizes[1]), activate(inner)
        yield Sum(nn.Identity(), *first, conv(inner, outer, sizes[2]), activate(outer))
        before = outer
    yield Sum(nn.AdaptiveMaxPool2d(1), nn.AdaptiveAvgPool2d(1))


class Muon(torch.optim.Optimizer):
    """PyTorch's own Muon takes only matrices, and does not rescale them."""

    def __init__(self, filters: list[nn.Parameter], rate: float) -> None:
        super().__init__(filters, {"lr": rate})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for kernel in group["params"]:
            trace = self.state[kernel]["trace"] = (
                0.6 * self.state[kernel].get("trace", 0) + kernel.grad
            )
            x = (kernel.grad + 0.6 * trace).flatten(1)
            x = x / x.norm()
            for _ in range(3):
                gram = x @ x.T
                x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
            kernel.mul_(len(kernel) ** 0.5 / kernel.norm()).sub_(group["lr"] * x.view(kernel.shape))
