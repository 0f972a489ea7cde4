"""A shallow, wide network that learns small images in a few epochs.

The design is that of Keller Jordan's airbench, with the layers of the NAVIER-STOKED entry to the
AIDDA CIFAR-100 speedrun.
"""

from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float, PRNGKeyArray

from hyperjax.convolution import convolve
from hyperjax.convolution.shapes import Kernel, Padding
from hyperjax.errors import UserError
from hyperjax.models.batch_norm import BatchNorm
from hyperjax.models.layers import Convolution, Features, Maps, Training, silu, small_uniform
from hyperjax.models.pooling import max_pool

# For each group, the kernel size of its three layers, and their channels over the network's width.
_GROUPS = (
    ((3, 1), (1, 1), (1, 1)),
    ((3, 4), (3, 3), (1, 4)),
    ((2, 12), (3, 8), (3, 12)),
)
_VARIANCE_FLOOR = 5e-4  # so that directions in which patches hardly vary are not blown up


class SpeedNet(nn.Module):
    """A frozen whitening stem, then three residual groups that each halve the resolution.

    The stem is the variable `whitening/kernel`. It is random until you set it to what
    `variables_from` gives for the training images.
    """

    width: int = 64
    dtype: DTypeLike = jnp.float32
    model_keys: ClassVar = ("width",)

    @staticmethod
    def variables_from(images: Float[np.ndarray, "n h w c"]) -> dict[str, Any]:
        return {"whitening": {"kernel": whitening_kernel(images)}}

    @nn.compact
    def __call__(self, x: Maps, training: Training | None = None) -> Features:
        if min(x.shape[1:3]) < 2:
            raise UserError("SpeedNet needs images of at least 2 × 2 pixels: set data.image_size")
        shape = 2, 2, x.shape[-1], 8 * x.shape[-1]
        stem = self.variable(
            "whitening", "kernel", lambda: small_uniform(self.make_rng("params"), shape)
        )
        x, kernel = x.astype(self.dtype), stem.value.astype(self.dtype)
        x = silu(convolve(x, kernel, 1, ((0, 0), (0, 0))))
        for index, layers in enumerate(_GROUPS, 1):
            widened = tuple((size, factor * self.width) for size, factor in layers)
            x = _Group(widened, name=f"group{index}")(x, training)
        features = x.max((1, 2)) + x.mean((1, 2), dtype=jnp.float32)
        # This factor keeps the features' norm as at width 64, so that a head's learning rates can
        # be tuned on a narrow network.
        return features * (64 / self.width) ** 0.5


class _Group(nn.Module):
    layers: tuple[tuple[int, int], ...]

    @nn.compact
    def __call__(self, x: Maps, training: Training | None) -> Maps:
        def convolution(index: int, x: Maps, padding: Padding | None = None) -> Maps:
            size, channels = self.layers[index]
            layer = Convolution(
                channels, size, 1, x.dtype, padding, kernel_init=_identity, name=f"conv{index + 1}"
            )
            return layer(x)

        def activate(index: int, x: Maps) -> Maps:
            return silu(BatchNorm(momentum=0.8, name=f"bn{index + 1}")(x, training))

        x = activate(0, max_pool(convolution(0, x, _before_pooling(x, self.layers[0][0]))))
        return x + activate(2, convolution(2, activate(1, convolution(1, x))))


def _before_pooling(x: Maps, size: int) -> Padding:
    """Padding that rounds each side down to an even length of at least 2, as pooling needs."""
    return tuple(((size - 1) // 2, size // 2 + max(n // 2 * 2, 2) - n) for n in x.shape[1:3])


def _identity(key: PRNGKeyArray, shape: tuple[int, ...], dtype: DTypeLike) -> Kernel:
    """Filter i copies input channel i. Filters beyond the number of inputs are random."""
    size, _, inputs, outputs = shape
    centre = jnp.arange(size) == size // 2
    copies = centre[:, None, None, None] & centre[:, None, None] & (jnp.eye(inputs, outputs) > 0)
    return jnp.where(jnp.arange(outputs) < inputs, copies, small_uniform(key, shape, dtype))


def whitening_kernel(images: Float[np.ndarray, "n h w c"]) -> Float[np.ndarray, "2 2 c 8*c"]:
    """Filters that decorrelate the 2 × 2 patches of normalised `images`, and their negatives."""
    channels = images.shape[-1]
    windows = np.lib.stride_tricks.sliding_window_view(images, (2, 2), axis=(1, 2))
    patches = np.moveaxis(windows, 3, -1).reshape(-1, 4 * channels)
    variances, directions = np.linalg.eigh(np.cov(patches.T, bias=True))
    directions *= np.copysign(1, directions[0])  # LAPACK's signs are arbitrary.
    filters = directions / np.sqrt(variances + _VARIANCE_FLOOR)
    return np.hstack([filters, -filters]).reshape(2, 2, channels, -1).astype(np.float32)
