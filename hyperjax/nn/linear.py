"""Dense layers and convolutions from points to points. No convolution extracts patches."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from hyperjax.convolution import Window
from hyperjax.manifolds._elementary import asinh, cosh_sqrt, nonzero, sinh
from hyperjax.manifolds._shapes import Constant
from hyperjax.nn.curvature import LearnedCurvature, current
from hyperjax.nn.points import (
    BALL,
    HYPERBOLOID,
    ArrayOrPoints,
    Model,
    Points,
    nonzero_sqrt,
    space_length,
    widened,
)
from hyperjax.primitives import fusion_barrier, scaled, square


class _Linear(nn.Module):
    """A dense layer is a convolution with no window."""

    features: int

    def _window(self, x: Array) -> Window | None:
        return None


class _Dense(_Linear):
    """What the four layers share. These fields follow a convolution's own."""

    c: float = 1.0
    use_bias: bool = True
    dtype: DTypeLike | None = None
    param_dtype: DTypeLike = jnp.float32
    precision: str | jax.lax.Precision | None = None
    kernel_init: nn.initializers.Initializer = nn.linear.default_kernel_init
    bias_init: nn.initializers.Initializer = nn.initializers.zeros
    model: ClassVar[Model]

    @nn.compact
    def __call__(self, x: ArrayOrPoints, c: LearnedCurvature = None) -> ArrayOrPoints:
        """Pass `c` if it is learned."""
        c = current(self.c, c)
        with contextlib.ExitStack() as stack:
            if self.precision is not None:
                name = jax.lax.Precision(self.precision).name.lower()
                stack.enter_context(jax.default_matmul_precision(name))
            return self.model.apply(functools.partial(self._transform, c=c), c, x)

    def _transform(self, x: Points, c: Constant) -> Points:
        raise NotImplementedError

    def _parameter(self, name: str, initializer: Callable, *shape: int) -> Array:
        return widened(self.param(name, initializer, shape, self.param_dtype))

    def _parameters(self, x: Array) -> tuple[Window | None, Array, Array | None]:
        window = self._window(x)
        shape = *(window.size if window else ()), x.shape[-1], self.features
        kernel = self._parameter("kernel", self.kernel_init, *shape)
        bias = self._parameter("bias", self.bias_init, self.features) if self.use_bias else None
        return window, kernel, bias


class PoincareDense(_Dense):
    """The fully connected layer of Shimizu et al. (2021), on the Poincaré ball.

    Column zₖ of the kernel and entry bₖ of the bias give a hyperplane, 2bₖ from the origin along
    zₖ. The output's signed distance from its k-th coordinate plane is |zₖ| times the input's from
    that hyperplane. With λ = 2 / (1 - c|x|²),

        vₖ = (|zₖ| / √c) asinh(√c λ⟨x, zₖ⟩ cosh(2√c bₖ) / |zₖ| - (λ - 1) sinh(2√c bₖ))
        w = sinh(√c v) / √c
        y = w / (1 + √(1 + c|w|²))

    The kernel is twice the paper's. Near the origin the layer is then `flax.linen.Dense` with the
    bias -|zₖ| bₖ, so the same initialisers and optimisers suit it.

    Attributes:
        features: The dimension of the output.
        c: The curvature is -c.
        use_bias: As in `flax.linen.Dense`, and so are `param_dtype`, `precision`, `kernel_init` and
            `bias_init`.
        dtype: The type of the matrix product. The geometry is in float32 at least.

    >>> layer, x = PoincareDense(5), jnp.full((4, 3), 0.5)
    >>> layer.apply(layer.init(jax.random.key(0), x), x).shape
    (4, 5)
    """

    model: ClassVar = BALL

    def _transform(self, x: Points, c: Constant) -> Points:
        return _hyperplanes(x, *self._parameters(x.vectors), c, self.dtype)


class LorentzDense(_Dense):
    """The fully connected layer of Bdeir et al. (2024), on the hyperboloid of a c above 0.

    The output's space coordinates are an affine function of all the input's, and its time follows:

        space = Wᵀ (the input's space) + w₀ x₀ + b

    W is the parameter `kernel`, w₀ is `time_kernel`, and b is `bias`. It has the fields of
    `PoincareDense`, and the output has `features` + 1 coordinates.

    >>> layer, x = LorentzDense(5), jnp.array([[1.25, 0.75, 0]])
    >>> layer.apply(layer.init(jax.random.key(0), x), x).shape
    (1, 6)
    """

    model: ClassVar = HYPERBOLOID

    def _transform(self, x: Points, c: Constant) -> Points:
        if self.c == 0:
            raise ValueError("a Lorentz layer needs c above 0, since the time is infinite at 0")
        of_time = self._parameter("time_kernel", nn.initializers.zeros, self.features)
        return _affine(x, *self._parameters(x.vectors), of_time, c, self.dtype)


class _Conv(_Linear):
    kernel_size: int | Sequence[int]
    strides: int | Sequence[int] = 1
    padding: str | int | Sequence[int | tuple[int, int]] = "SAME"

    def _window(self, x: Array) -> Window:
        return Window.over(x, self.kernel_size, self.strides, self.padding)


class PoincareConv(PoincareDense, _Conv):
    """A convolution over rows and columns on the Poincaré ball (van Spengler et al. 2023).

    It is `PoincareDense` on each patch, whose K points of dimension d are first joined into one:

        expmap0(β [logmap0(x₁), …, logmap0(x_K)]), where β = B(Kd / 2, ½) / B(d / 2, ½)

    `kernel_size`, `strides` and `padding` are those of `flax.linen.Conv`, and it pads with the
    origin. The other fields are `PoincareDense`'s.

    >>> layer, x = PoincareConv(5, (3, 3), strides=2), jnp.full((4, 8, 8, 3), 0.5)
    >>> layer.apply(layer.init(jax.random.key(0), x), x).shape
    (4, 4, 4, 5)
    """


class LorentzConv(LorentzDense, _Conv):
    """A convolution over rows and columns on the hyperboloid (Bdeir et al. 2024).

    It is `LorentzDense` on each patch, whose points are first joined into the one that has all
    their space coordinates. It has the fields of `PoincareConv`.
    """


# Under `jit`, all layers of one shape are traced and differentiated once.
@functools.partial(jax.jit, static_argnames=("window", "dtype"))
def _hyperplanes(
    x: Points,
    window: Window | None,
    kernel: Array,
    bias: Array | None,
    c: Constant,
    dtype: DTypeLike | None,
) -> Points:
    if window is None:
        v = x.to_space(c)
        factor, squares = jnp.ones((), v.dtype), square(v)
    else:  # The joined point's space coordinates are one factor times the patch of tangents.
        v, d = fusion_barrier(x.to_tangent(c)), kernel.shape[-2]
        beta = _beta(kernel.size // kernel.shape[-1]) / _beta(d)
        squares = window.sums(square(v))
        factor = space_length(2 * beta * nonzero_sqrt(squares), c) / nonzero_sqrt(squares)
    lengths = jnp.sqrt(nonzero(jnp.square(kernel).reshape(-1, kernel.shape[-1]).sum(0)))
    normals = kernel / lengths * (1 if bias is None else cosh_sqrt(4 * c * bias**2))
    u = scaled(factor, _product(v, window, normals, dtype))
    if bias is not None:
        u -= scaled(jnp.sqrt(1 + c * factor**2 * squares), sinh(2 * bias, c))
    return Points(space_length(lengths * asinh(u, c), c))


@functools.partial(jax.jit, static_argnames=("window", "dtype"))
def _affine(
    x: Points,
    window: Window | None,
    kernel: Array,
    bias: Array | None,
    of_time: Array,
    c: Constant,
    dtype: DTypeLike | None,
) -> Points:
    space = x.to_space(c)
    time = jnp.sqrt(1 / c + (window.sums(square(space)) if window else square(space)))
    y = _product(space, window, kernel, dtype) + scaled(time, of_time)
    return Points(y if bias is None else y + bias)


def _product(v: Array, window: Window | None, kernel: Array, dtype: DTypeLike | None) -> Array:
    inputs = v.astype(dtype or v.dtype), kernel.astype(dtype or v.dtype)
    return (window.convolve(*inputs) if window else jnp.matmul(*inputs)).astype(v.dtype)


def _beta(dimension: int) -> float:
    """B(dimension / 2, ½), less a constant factor."""
    return math.exp(math.lgamma(dimension / 2) - math.lgamma((dimension + 1) / 2))
