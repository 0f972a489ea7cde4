"""ResNets whose every layer is hyperbolic: on the Poincaré ball, or on the hyperboloid."""

import dataclasses
import math
import numbers
from typing import ClassVar

from hyperjax import nn
from hyperjax.errors import UserError
from hyperjax.models.layers import Features, Maps, Training
from hyperjax.models.resnet import Layers, ResNet
from hyperjax.nn import Points


@dataclasses.dataclass(frozen=True)
class _Hyperbolic(Layers):
    """What both models share. The midpoints of `Points` are the same, and so is the pooling."""

    c: float
    convolution: ClassVar[type]
    batch_norm: ClassVar[type]

    def convolve(self, x: Points, channels: int, size: int, stride: int, name: str) -> Points:
        options = {"c": self.c, "use_bias": False, "dtype": self.dtype, "name": name}
        return self.convolution(channels, size, stride, size // 2, **options)(x)

    def normalise(
        self, x: Points, training: Training | None, name: str, pools: bool = False
    ) -> Points:
        axis_name, mask = (training.axis_name, training.mask) if training else (None, None)
        x = self.batch_norm(training is None, self.c, axis_name=axis_name, name=name)(x, mask=mask)
        return nn.poincare_avg_pool(x, self.c, 3, 2, 1) if pools else x

    def average(self, x: Points) -> Features:
        return nn.poincare_avg_pool(x, self.c).to_tangent(self.c)


class _OnBall(_Hyperbolic):
    convolution: ClassVar[type] = nn.PoincareConv
    batch_norm: ClassVar[type] = nn.PoincareBatchNorm

    def enter(self, images: Maps) -> Points:
        return Points.from_tangent(images)

    def relu(self, x: Points) -> Points:
        return nn.poincare_activation(x, self.c)

    def add(self, update: Points, x: Points) -> Points:
        return nn.poincare_residual(update, x, self.c)


class _OnHyperboloid(_Hyperbolic):
    convolution: ClassVar[type] = nn.LorentzConv
    batch_norm: ClassVar[type] = nn.LorentzBatchNorm

    def enter(self, images: Maps) -> Points:
        return Points(images)

    def relu(self, x: Points) -> Points:
        return nn.lorentz_activation(x, self.c)

    def add(self, update: Points, x: Points) -> Points:
        return nn.lorentz_residual(update, x, self.c)


class PoincareResNet(ResNet):
    """The Poincaré ResNet of van Spengler et al. (2023). Its features are `logmap0` of a point."""

    depth: int = 20
    # At the paper's 0.1, deep layers push points so far out that they learn slowly.
    c: float = 0.02

    def __post_init__(self) -> None:
        if not (isinstance(self.c, numbers.Real) and 0 <= self.c < math.inf):
            raise UserError(f"model.backbone_args.c must be 0 or more, not {self.c!r}")
        super().__post_init__()

    @property
    def layers(self) -> Layers:
        return _OnBall(self.dtype, self.c)


class LorentzResNet(ResNet):
    """The Lorentz ResNet of Bdeir et al. (2024), with features as in `PoincareResNet`."""

    c: float = 1.0

    def __post_init__(self) -> None:
        if not (isinstance(self.c, numbers.Real) and 0 < self.c < math.inf):
            raise UserError(f"model.backbone_args.c must be above 0, not {self.c!r}")
        super().__post_init__()

    @property
    def layers(self) -> Layers:
        return _OnHyperboloid(self.dtype, self.c)
