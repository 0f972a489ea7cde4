"""Hyperbolic geometry as pure functions."""

from hyperjax.manifolds import poincare

__all__ = ["poincare"]
