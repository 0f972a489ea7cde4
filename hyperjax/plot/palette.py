"""Colours and shapes that readers can tell apart, with or without colour blindness."""

import numpy as np
from jaxtyping import Float

# Petroff (2021), "Accessible Color Sequences for Data Visualization".
_COLOURS = "3f90da ffa90e bd1f01 94a4a2 832db6 a96b59 e76300 b9ac70 717581 92dadd"
_MARKERS = "os^Dv<>PX*"


def colours(count: int) -> Float[np.ndarray, "count 3"]:
    """An RGB row for each of `count` things. They repeat after ten: use `markers` with them."""
    palette = np.reshape(list(bytes.fromhex(_COLOURS)), (-1, 3)) / 255
    return palette[np.arange(count) % len(palette)]


def markers(count: int) -> list[str]:
    """`count` marker shapes. Neighbours differ, and so do the first 100 colour-shape pairs."""
    return [_MARKERS[(index + index // 10) % len(_MARKERS)] for index in range(count)]


def literal(name: object) -> str:
    """A name that matplotlib will not read as a formula, or hide from a legend."""
    text = str(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text
