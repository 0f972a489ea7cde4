"""A few images as the network gets them."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import UInt8

from hyperjax.report.canvas import Figure, literal, plot

SHOWN_INPUTS = 8


@plot(9, 1.5)
def inputs(figure: Figure, images: UInt8[np.ndarray, "n h w c"], names: Sequence[str]) -> str:
    for axes in (row := figure.subplots(1, SHOWN_INPUTS)):
        axes.set_axis_off()
    for axes, image, name in zip(row, images, names, strict=False):
        axes.imshow(np.broadcast_to(image, (*image.shape[:2], 3)), interpolation="nearest")
        axes.set_title(literal(name if len(name) <= 18 else f"{name[:17]}…"), fontsize=7)
    return "Test images with their classes, scaled and cropped as the network sees them."
