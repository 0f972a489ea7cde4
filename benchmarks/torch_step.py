"""The PyTorch side of step.py: the same networks, as the paper ran them and at their fastest."""

import itertools
from collections.abc import Iterator

import geoopt
import numpy as np
import timing
import torch
import torchvision
from ml_collections import ConfigDict
from torch import nn
from torch.nn import functional
from torch_models import backbone

SGD = {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 5e-4}

Batches = Iterator[tuple[torch.Tensor, torch.Tensor]]


class GeooptHead(nn.Module):
    def __init__(self, dim: int, classes: int) -> None:
        super().__init__()
        self.ball = geoopt.PoincareBall()
        self.p = geoopt.ManifoldParameter(0.02 * torch.randn(classes, dim), self.ball)
        self.a = nn.Parameter(0.02 * torch.randn(classes, dim))

    def forward(self, v: torch.Tensor) -> torch.Tensor:
        x = self.ball.expmap0(v / v.norm(dim=-1, keepdim=True).clamp_min(1))
        return 2 * self.ball.dist2plane(x[:, None], self.p, self.a, signed=True, scaled=True)


def loader_batches(config: ConfigDict, images: np.ndarray, labels: np.ndarray) -> Batches:
    """The usual pipeline: torchvision's transforms on Pillow images, in worker processes."""
    transforms = torchvision.transforms
    transform = transforms.Compose(
        [
            transforms.ToPILImage(),
            transforms.RandomCrop(images.shape[1], config.augment.pad),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
        ]
    )
    on_gpu = timing.torch_device() == "cuda"
    loader = torch.utils.data.DataLoader(
        range(len(labels)),
        config.train.batch_size,
        sampler=torch.utils.data.RandomSampler(labels, num_samples=10**9),
        collate_fn=lambda rows: (
            torch.stack([transform(image) for image in images[rows]]),
            torch.tensor(labels[rows]),
        ),
        num_workers=8 * on_gpu,
        pin_memory=on_gpu,
    )
    for batch in loader:
        yield tuple(tensor.to(timing.torch_device(), non_blocking=True) for tensor in batch)


def resident_batches(config: ConfigDict, images: np.ndarray, labels: np.ndarray) -> Batches:
    """The fast pipeline: padded images on the device, cropped and flipped by one gather."""
    device, pad, size = timing.torch_device(), config.augment.pad, config.train.batch_size
    padded = functional.pad(torch.tensor(images, device=device), (0, 0, pad, pad, pad, pad))
    targets = torch.tensor(labels, device=device)
    span = torch.arange(images.shape[1], device=device)

    @torch.compile
    def draw() -> tuple[torch.Tensor, torch.Tensor]:
        chosen = torch.randint(len(targets), (size,), device=device)
        rows, columns = span + torch.randint(2 * pad + 1, (2, size, 1), device=device)
        columns = torch.where(torch.rand(size, 1, device=device) < 0.5, columns, columns.flip(1))
        pixels = padded[chosen[:, None, None], rows[:, :, None], columns[:, None]]
        return pixels.permute(0, 3, 1, 2) / 255, targets[chosen]

    while True:
        yield draw()


def training(
    model: nn.Module, optimizer: torch.optim.Optimizer, batches: Batches, steps: int, half: bool
) -> timing.Work:
    torch.backends.cudnn.benchmark = True
    device = timing.torch_device()

    def train() -> None:
        for x, y in itertools.islice(batches, steps):
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=half):
                loss = functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()

    return timing.torch_work(train)


def eager(config: ConfigDict, images: np.ndarray, labels: np.ndarray, steps: int) -> timing.Work:
    body, dim = backbone(config.model, images.shape[1:])
    model = nn.Sequential(body, GeooptHead(dim, int(labels.max()) + 1)).to(timing.torch_device())
    optimizer = geoopt.optim.RiemannianSGD(model.parameters(), **SGD)
    return training(model, optimizer, loader_batches(config, images, labels), steps, half=False)


def compiled(config: ConfigDict, images: np.ndarray, labels: np.ndarray, steps: int) -> timing.Work:
    """With CUDA graphs, and a linear head, which can only favour it."""
    body, dim = backbone(config.model, images.shape[1:])
    model = nn.Sequential(body, nn.Linear(dim, int(labels.max()) + 1))
    model = model.to(timing.torch_device(), memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), fused=True, **SGD)
    batches = resident_batches(config, images, labels)
    return training(torch.compile(model, mode="reduce-overhead"), optimizer, batches, steps, True)
