"""Our layers beside the same ones in HypLL and hyperbolix: python benchmarks/peer_layers.py

All get the same weights, in float64. It fails if any coordinate differs by more than 1e-6.
"""

import sys
from collections.abc import Iterator

import hyperbolix.nn_layers as hx
import hypll.nn as hnn
import jax
import numpy as np
import timing
import torch
from flax import nnx
from hyperbolix.manifolds import Hyperboloid, Poincare
from hypll.tensors import ManifoldTensor
from peer_networks import hypll_ball

from hyperjax import nn
from hyperjax.manifolds import lorentz, poincare
from hyperjax.primitives import enable_x64

C, INPUTS, OUTPUTS = 0.5, 4, 6


def differences() -> Iterator[tuple[str, str, float]]:
    random = np.random.default_rng(0)

    def draw(*shape: int) -> np.ndarray:
        return 0.3 * random.standard_normal(shape)

    x, other = (np.asarray(poincare.expmap0(draw(2, 7, 7, INPUTS), C)) for _ in range(2))
    kernel, bias, shift, ball = (
        draw(3, 3, INPUTS, OUTPUTS),
        draw(OUTPUTS),
        draw(INPUTS),
        hypll_ball(C),
    )
    matrix = kernel.transpose(2, 0, 1, 3).reshape(-1, OUTPUTS)  # Both peers put channels first.

    def ours(layer: object, x: np.ndarray, **params: object) -> np.ndarray:
        return layer.apply({"params": params}, x, mutable="batch_stats")[0]

    def hypll(
        layer: object, *inputs: np.ndarray, last: bool = False, **params: object
    ) -> np.ndarray:
        for name, value in params.items():
            weight = getattr(getattr(layer, "norm", layer), name)
            getattr(weight, "tensor", weight).data = torch.tensor(value)
        axis = 3 if last else 1
        points = (ManifoldTensor(torch.tensor(x).movedim(3, axis), ball, axis) for x in inputs)
        return layer(*points).tensor.movedim(axis, 3).detach().numpy()

    def hyperbolix(layer: nnx.Module, x: np.ndarray, **params: object) -> np.ndarray:
        for name, value in params.items():
            setattr(layer, name, nnx.Param(jax.numpy.asarray(value)))
        return layer(x, C)

    def of_tangents(layer: nnx.Module, **params: object) -> np.ndarray:
        return poincare.expmap0(hyperbolix(layer, poincare.logmap0(x, C), **params), C)

    rngs, wide = nnx.Rngs(0), Poincare(dtype=np.float64)
    convolved = ours(nn.PoincareConv(OUTPUTS, 3, 2, 1, c=C), x, kernel=2 * kernel, bias=bias)
    dense = ours(nn.PoincareDense(OUTPUTS, C), x, kernel=2 * kernel[0, 0], bias=bias)
    normalised = ours(nn.PoincareBatchNorm(False, C), x, scale=0.75, bias=2 * INPUTS**0.5 * shift)
    on_hyperboloid = lorentz.from_poincare(x, C)
    without_time = hx.LorentzConv2D(Hyperboloid(), INPUTS + 1, OUTPUTS + 1, (3, 3), rngs=rngs)
    without_time.conv.kernel, without_time.conv.bias = nnx.Param(kernel), nnx.Param(bias)
    pairs = {
        ("PoincareConv", "HypLL"): (
            convolved,
            hypll(
                hnn.HConvolution2d(INPUTS, OUTPUTS, 3, ball, True, 2, 1),
                x,
                weights=matrix,
                bias=bias,
            ),
        ),
        ("PoincareConv", "hyperbolix"): (
            convolved,
            of_tangents(
                hx.HypConv2DPoincare(wide, INPUTS, OUTPUTS, 3, stride=2, rngs=rngs),
                kernel=matrix.T,
                bias=bias[:, None],
            ),
        ),
        ("PoincareDense", "HypLL"): (
            dense,
            hypll(hnn.HLinear(INPUTS, OUTPUTS, ball), x, last=True, z=kernel[0, 0], bias=bias),
        ),
        ("PoincareBatchNorm", "HypLL"): (
            normalised,
            hypll(hnn.HBatchNorm2d(INPUTS, ball, True), x, weight=0.75**2, bias=shift),
        ),
        ("PoincareBatchNorm", "hyperbolix"): (
            normalised,
            of_tangents(hx.PoincareBatchNorm2D(wide, INPUTS), var=0.75**2, mean=shift),
        ),
        ("poincare_activation", "HypLL"): (nn.poincare_activation(x, C), hypll(hnn.HReLU(ball), x)),
        ("poincare_residual", "HypLL"): (
            nn.poincare_residual(x, other, C),
            hypll(ball.mobius_add, x, other),
        ),
        ("LorentzConv, with no weight on the time", "hyperbolix"): (
            ours(
                nn.LorentzConv(OUTPUTS, 3, c=C),
                on_hyperboloid,
                kernel=kernel,
                bias=bias,
                time_kernel=0 * bias,
            ),
            without_time(on_hyperboloid, C),
        ),
        ("lorentz_activation", "hyperbolix"): (
            nn.lorentz_activation(on_hyperboloid, C),
            hx.hyp_relu(on_hyperboloid, C),
        ),
    }
    for names, (mine, theirs) in pairs.items():
        yield *names, float(np.abs(np.asarray(mine) - np.asarray(theirs)).max())


def compare() -> None:
    with enable_x64():
        rows = list(differences())
    header = "layer", "peer", "largest difference"
    timing.print_table(header, [[*names, f"{error:.0e}"] for *names, error in rows])
    if not all(error <= 1e-6 for *_, error in rows):
        sys.exit("A layer differs from its peer.")


if __name__ == "__main__":
    compare()
