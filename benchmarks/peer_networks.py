"""The fully hyperbolic ResNets, built from HypLL's and hyperbolix's layers."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import hyperbolix.nn_layers as hx
import hypll.nn as hnn
import jax
import jax.numpy as jnp
import torch
from flax import nnx
from hyperbolix.manifolds import Hyperboloid, Poincare
from hypll.manifolds.poincare_ball import Curvature, PoincareBall
from hypll.tensors import ManifoldTensor, TangentTensor

from hyperjax.models.resnet import BLOCKS_PER_STAGE


def layer_shapes(depth: int, width: int) -> Iterator[list[tuple[int, int, int, int]]]:
    """For the stem and each block, the inputs, outputs, size and stride of its convolutions."""
    yield [(3, before := width, 3, 1)]
    for stage, count in enumerate(BLOCKS_PER_STAGE[depth]):
        for after in itertools.repeat(width * 2**stage, count):
            stride = after // before
            shortcut = [(before, after, 1, stride)] if stride > 1 else []
            yield [(before, after, 3, stride), (after, after, 3, 1), *shortcut]
            before = after


def forward(blocks: Any, x: Any, relu: Callable, add: Callable) -> Any:
    (stem,), *blocks = blocks
    x = relu(stem(x))
    for first, second, *shortcut in blocks:
        x = relu(add(second(relu(first(x))), shortcut[0](x) if shortcut else x))
    return x


def hypll_ball(c: float) -> PoincareBall:
    return PoincareBall(Curvature(c, constraining_strategy=lambda value: value))


class HypLL(torch.nn.Module):
    """It pools by a mean of tangents, which is cheaper than a midpoint."""

    def __init__(self, depth: int, width: int, c: float, classes: int) -> None:
        super().__init__()
        self.ball = ball = hypll_ball(c)

        def layer(before: int, after: int, size: int, stride: int) -> torch.nn.Module:
            convolution = hnn.HConvolution2d(before, after, size, ball, False, stride, size // 2)
            return torch.nn.Sequential(convolution, hnn.HBatchNorm2d(after, ball, True))

        shapes = list(layer_shapes(depth, width))
        blocks = (torch.nn.ModuleList(itertools.starmap(layer, block)) for block in shapes)
        self.blocks, self.head = (
            torch.nn.ModuleList(blocks),
            torch.nn.Linear(shapes[-1][0][1], classes),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        x = self.ball.expmap(TangentTensor(data=images, man_dim=1, manifold=self.ball))
        x: ManifoldTensor = forward(self.blocks, x, hnn.HReLU(self.ball), self.ball.mobius_add)
        return self.head(self.ball.logmap(None, x).tensor.mean((2, 3)))


class _Layer(nnx.Module):
    def __init__(self, convolution: nnx.Module, norm: nnx.Module, *curvatures: float) -> None:
        self.convolution, self.norm, self.curvatures = convolution, norm, curvatures

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.norm(self.convolution(x, self.curvatures[0]), *self.curvatures)


class Hyperbolix(nnx.Module):
    """`kind` is "poincare", "lorentz", or "space" for layers that ignore the time."""

    def __init__(self, kind: str, depth: int, width: int, c: float, classes: int) -> None:
        self.kind, self.c, rngs = kind, c, nnx.Rngs(0)

        def layer(before: int, after: int, size: int, stride: int) -> _Layer:
            options = {"stride": stride, "rngs": rngs}
            if kind == "poincare":
                convolution = hx.HypConv2DPoincare(Poincare(), before, after, size, **options)
                return _Layer(convolution, hx.PoincareBatchNorm2D(Poincare(), after), c)
            shape = Hyperboloid(), before + 1, after + 1, (size, size)
            if kind == "space":
                norm = hx.HRCBatchNorm(after, rngs=rngs)
                return _Layer(hx.LorentzConv2D(*shape, **options), norm, c, c)
            norm = hx.HyperboloidGyroBatchNorm(Hyperboloid(), after)
            return _Layer(hx.HypConv2DHyperboloid(*shape, **options), norm, c)

        shapes = list(layer_shapes(depth, width))
        self.blocks = nnx.List(nnx.List(itertools.starmap(layer, block)) for block in shapes)
        self.head = nnx.Linear(shapes[-1][0][1], classes, rngs=rngs)

    def __call__(self, images: jax.Array) -> jax.Array:
        c, ball = self.c, Poincare()

        def mobius_add(*tangents: jax.Array) -> jax.Array:
            return ball.logmap_0(ball.addition(*(ball.expmap_0(v, c) for v in tangents), c), c)

        def lift(space: jax.Array) -> jax.Array:
            return hx.spatial_to_hyperboloid(space, c, c)

        if self.kind == "poincare":  # Its layers take tangents, and return them.
            add = jnp.vectorize(mobius_add, signature="(d),(d)->(d)")
            x = forward(self.blocks, images, jax.nn.relu, add)
        else:
            x = forward(
                self.blocks,
                lift(images),
                lambda x: hx.hyp_relu(x, c),
                lambda x, y: lift(x[..., 1:] + y[..., 1:]),
            )[..., 1:]
        return self.head(x.mean((1, 2)))
