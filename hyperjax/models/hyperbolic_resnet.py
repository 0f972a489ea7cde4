"""ResNets whose every layer is hyperbolic: on the Poincaré ball, or on the hyperboloid."""

import dataclasses
from typing import ClassVar

from hyperjax import nn
from hyperjax.models.layers import Features, Maps, Training
from hyperjax.models.resnet import Layers, ResNet
from hyperjax.nn import Points


@dataclasses.dataclass(frozen=True)
class _OnBall(Layers):
    c: float
    convolution: ClassVar[type] = nn.PoincareConv
    batch_norm: ClassVar[type] = nn.PoincareBatchNorm

    def enter(self, images: Maps) -> Points:
        return Points.from_tangent(images)

    def convolve(self, x: Points, channels: int, size: int, stride: int, name: str) -> Points:
        options = {"c": self.c, "use_bias": False, "dtype": self.dtype, "name": name}
        return self.convolution(channels, size, stride, size // 2, **options)(x)

    def normalise(
        self, x: Points, training: Training | None, name: str, pools: bool = False
    ) -> Points:
        axis_name, mask = (training.axis_name, training.mask) if training else (None, None)
        x = self.batch_norm(training is None, self.c, axis_name=axis_name, name=name)(x, mask=mask)
        return nn.poincare_avg_pool(x, self.c, 3, 2, 1) if pools else x

    def relu(self, x: Points) -> Points:
        return nn.poincare_activation(x, self.c)

    def add(self, update: Points, x: Points) -> Points:
        return nn.poincare_residual(update, x, self.c)

    def average(self, x: Points) -> Features:
        return nn.poincare_avg_pool(x, self.c).to_tangent(self.c)


class _OnHyperboloid(_OnBall):
    """The midpoints of `Points` are the same in both models, and so is the pooling."""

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
    c: float = (
        0.02  # At the paper's 0.1, deep layers push points so far out that they learn slowly.
    )

    @property
    def layers(self) -> Layers:
        return _OnBall(self.dtype, self.c)


class LorentzResNet(ResNet):
    """The Lorentz ResNet of Bdeir et al. (2024), with features as in `PoincareResNet`."""

    c: float = 1.0

    @property
    def layers(self) -> Layers:
        return _OnHyperboloid(self.dtype, self.c)
