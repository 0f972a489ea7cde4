"""Drawing the Poincaré disk, and what lies in it, on your own matplotlib Axes.

Each function draws on `ax`, or else on pyplot's current Axes. It takes its fonts, line widths and
colours from your style, passes further keywords on to matplotlib, and returns the artists.
"""

from hyperjax.plot.drawing import disk, geodesics, hyperplanes, points, regions, tree
from hyperjax.plot.palette import colours, markers

__all__ = ["colours", "disk", "geodesics", "hyperplanes", "markers", "points", "regions", "tree"]
