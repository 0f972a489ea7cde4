"""Running a network on many images, in batches, on every device."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from hyperjax import parallel
from hyperjax.models import Network
from hyperjax.training.state import Variables

_ROWS = 4096


@dataclasses.dataclass(frozen=True)
class Method:
    """A network's method, which compares by value so that equal networks compile once."""

    network: Network
    name: str

    def __call__(self, variables: Variables, *inputs: Any) -> Any:
        return self.network.apply(variables, *inputs, method=self.name)


def bound_method(network: Network, name: str, variables: Variables) -> Partial:
    """One of the network's methods, with `variables` as arguments rather than constants."""
    return Partial(Method(network, name), variables)


def apply_to_pixels(function: Partial, images: Any, description: str | None = None) -> Any:
    """Apply a function of float images in [0, 1] to uint8 ones, or to rows of features."""
    return for_pixels(function)(images, description)


def for_pixels(function: Partial) -> Callable[..., Any]:
    """`apply_to_pixels` for many calls, with the weights copied to the devices only once."""
    compiled = parallel.compile_with(Partial(on_pixels, function))

    def apply(images: Any, description: str | None = None) -> Any:
        per_device = images_per_device(*images.shape[1:3]) if images.dtype == np.uint8 else _ROWS
        return parallel.map_batches(compiled, images, per_device * jax.device_count(), description)

    return apply


def images_per_device(height: int, width: int) -> int:
    """How many images each device gets in a batch of evaluation."""
    pixels = 2**22 if parallel.on_accelerator() else 2**17
    return max(pixels // (height * width), 8)


def on_pixels(function: Callable, pixels: jax.Array) -> Any:
    return function(pixels / 255 if pixels.dtype == np.uint8 else pixels)
