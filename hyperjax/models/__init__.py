"""Backbones and heads, and the network that joins one to the other."""

from hyperjax.models.convnets import Conv4, LeNet
from hyperjax.models.layers import Training
from hyperjax.models.network import Network, Outputs
from hyperjax.models.prototypes import prototype_logits
from hyperjax.models.resnet import ResNet
from hyperjax.models.speednet import SpeedNet, whitening_kernel
from hyperjax.models.wide_resnet import WideResNet

# A word in capitals stands for a number, which becomes the argument of that name.
BACKBONES = {
    "lenet": "hyperjax.models.convnets:LeNet",
    "conv4": "hyperjax.models.convnets:Conv4",
    "speednet": "hyperjax.models.speednet:SpeedNet",
    "resnetDEPTH": "hyperjax.models.resnet:ResNet",
    "poincare_resnetDEPTH": "hyperjax.models.hyperbolic_resnet:PoincareResNet",
    "lorentz_resnetDEPTH": "hyperjax.models.hyperbolic_resnet:LorentzResNet",
    "wrn-DEPTH-WIDTH": "hyperjax.models.wide_resnet:WideResNet",
    "vgg16": "hyperjax.models.vgg:VGG16",
    "vit": "hyperjax.models.vit:ViT",
    "flatten": "hyperjax.models.layers:Flatten",
}
HEADS = {
    "linear": "hyperjax.models.layers:linear",
    "poincare": "hyperjax.nn:PoincareMLR",
    "lorentz": "hyperjax.nn:LorentzMLR",
    "busemann": "hyperjax.nn:BusemannMLR",
    "prototypes": "hyperjax.models.prototypes:Prototypes",
}

__all__ = [
    "BACKBONES",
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
