"""Backbones, and the network that joins one to a head."""

from hyperjax.models.convnets import Conv4, LeNet
from hyperjax.models.layers import Training
from hyperjax.models.network import HEADS, Network, Outputs
from hyperjax.models.prototypes import prototype_logits
from hyperjax.models.resnet import ResNet
from hyperjax.models.speednet import SpeedNet, whitening_kernel
from hyperjax.models.wide_resnet import WideResNet

__all__ = [
    "HEADS",
    "Conv4",
    "LeNet",
    "Network",
    "Outputs",
    "ResNet",
    "SpeedNet",
    "Training",
    "WideResNet",
    "prototype_logits",
    "whitening_kernel",
]
