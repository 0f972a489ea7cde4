"""Flax Linen layers: heads for any backbone, and the layers of fully hyperbolic networks."""

from hyperjax.nn.curvature import Curvature
from hyperjax.nn.embedding import PoincareEmbed
from hyperjax.nn.functions import (
    lorentz_activation,
    lorentz_avg_pool,
    lorentz_residual,
    poincare_activation,
    poincare_avg_pool,
    poincare_residual,
)
from hyperjax.nn.heads import BusemannMLR, LorentzMLR, PoincareMLR
from hyperjax.nn.layers import FromBall, MobiusDense, ToBall
from hyperjax.nn.linear import LorentzConv, LorentzDense, PoincareConv, PoincareDense
from hyperjax.nn.normalization import LorentzBatchNorm, PoincareBatchNorm
from hyperjax.nn.points import Points
from hyperjax.nn.standardized import Gain, Standardize, StandardizedMLR, standard_norm

__all__ = [
    "BusemannMLR",
    "Curvature",
    "FromBall",
    "Gain",
    "LorentzBatchNorm",
    "LorentzConv",
    "LorentzDense",
    "LorentzMLR",
    "MobiusDense",
    "PoincareBatchNorm",
    "PoincareConv",
    "PoincareDense",
    "PoincareEmbed",
    "PoincareMLR",
    "Points",
    "Standardize",
    "StandardizedMLR",
    "ToBall",
    "lorentz_activation",
    "lorentz_avg_pool",
    "lorentz_residual",
    "poincare_activation",
    "poincare_avg_pool",
    "poincare_residual",
    "standard_norm",
]
