"""Flax Linen layers that follow any backbone."""

from hyperjax.nn.curvature import Curvature
from hyperjax.nn.heads import BusemannMLR, LorentzMLR, PoincareMLR
from hyperjax.nn.layers import FromBall, MobiusDense, ToBall
from hyperjax.nn.standardized import Gain, Standardize, StandardizedMLR, standard_norm

__all__ = [
    "BusemannMLR",
    "Curvature",
    "FromBall",
    "Gain",
    "LorentzMLR",
    "MobiusDense",
    "PoincareMLR",
    "Standardize",
    "StandardizedMLR",
    "ToBall",
    "standard_norm",
]
