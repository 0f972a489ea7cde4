"""Flax Linen layers that follow any backbone."""

from hyperjax.nn.curvature import Curvature
from hyperjax.nn.heads import PoincareMLR

__all__ = ["Curvature", "PoincareMLR"]
