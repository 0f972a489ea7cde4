"""Flax Linen layers that follow any backbone."""

from hyperjax.nn.curvature import Curvature
from hyperjax.nn.heads import BusemannMLR, LorentzMLR, PoincareMLR
from hyperjax.nn.layers import FromBall, MobiusDense, ToBall

__all__ = [
    "BusemannMLR",
    "Curvature",
    "FromBall",
    "LorentzMLR",
    "MobiusDense",
    "PoincareMLR",
    "ToBall",
]
