"""The convolution of every layer: XLA's own on an accelerator, and a faster one on a CPU."""

from hyperjax.convolution.choice import convolve
from hyperjax.convolution.window import Window

__all__ = ["Window", "convolve"]
