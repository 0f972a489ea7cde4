"""Hyperbolic geometry as pure functions.

The curvature is -c with c >= 0. Points lie on the last axis, and leading axes broadcast.
"""

from hyperjax.manifolds import hyperbolicity, klein, lorentz, poincare, trees

__all__ = ["hyperbolicity", "klein", "lorentz", "poincare", "trees"]
