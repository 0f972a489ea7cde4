"""HYPERJAX_PLAIN=1. The variable is read at import, so a child process runs this file with it."""

import functools
import importlib
import inspect
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

if __name__ == "__main__":
    # Once Flax and Optax have loaded, hide the modules of JAX that primitives are made with.
    importlib.import_module("flax.linen")
    importlib.import_module("optax")
    for name in "jax.extend", "jax.extend.core", "jax.interpreters":
        sys.modules[name] = None

from hyperjax import models, nn, optim
from hyperjax.convolution import convolve
from hyperjax.manifolds import hyperbolicity, klein, lorentz, poincare, trees
from hyperjax.models.pooling import max_pool
from hyperjax.models.prototypes import Prototypes
from hyperjax.models.vgg import VGG16
from hyperjax.models.vit import ViT
from hyperjax.primitives import binade

SPECIAL = re.compile("hyperjax|accuracy|bitcast|shift|optimization_barrier|platform_index")
KEY = jax.random.key(0)


def special_operations(jaxpr):
    """The names of the operations that plain mode must not have, at any depth."""
    found = set()
    for equation in jaxpr.eqns:
        if equation.params.get("name") == "_normal":  # `jax.random.normal` works on bits.
            continue
        found |= {equation.primitive.name, "accuracy" if equation.params.get("accuracy") else ""}
        for value in jax.tree.leaves(equation.params):
            if hasattr(value, "eqns"):
                found |= special_operations(value)
    return set(filter(SPECIAL.match, found))


def abstract(*shape):
    return jax.ShapeDtypeStruct(shape, np.float32)


def geometry_program(function, is_lorentz=False):
    shapes = {"r": (32,), "t": (32,), "offset": (32,), "scale": (32, 1), "c": (), "aperture": ()}
    shapes |= {"weights": (32,)} | ({"a": (32, 31), "ideal": (32, 31)} if is_lorentz else {})
    names = [name for name in inspect.signature(function).parameters if name != "shape"]
    if names[0] == "key":
        function, names = functools.partial(function, KEY), names[1:]
    arguments = [abstract(*shapes.get(name, (32, 32))) for name in names]
    return jax.make_jaxpr(function)(*arguments)


def module_program(module, x, **options):
    variables = jax.eval_shape(functools.partial(module.init, **options), KEY, x)
    gradient = jax.grad(lambda *both: module.apply(*both, **options, mutable=True)[0].sum(), (0, 1))
    return jax.make_jaxpr(gradient)(variables, x)


def backbone_program(backbone, size=32):
    training = models.Training(jax.random.split(KEY, 8))
    return module_program(backbone, abstract(8, size, size, 3), training=training)


def vit_program():
    """The forward pass only: in JAX 0.12, the derivative of `lax.erf` itself works on bits."""
    vit, images = ViT(depth=1), abstract(8, 32, 32, 3)
    return jax.make_jaxpr(vit.apply)(jax.eval_shape(vit.init, KEY, images), images)


def optimiser_program(optimiser):
    params = optim.OnBall(abstract(4, 3))
    return jax.make_jaxpr(optimiser.update)(params, jax.eval_shape(optimiser.init, params), params)


PROGRAMS = {
    f"{model.__name__}.{name}": functools.partial(geometry_program, function, model is lorentz)
    for model in (poincare, lorentz, klein)
    for name, function in inspect.getmembers(model, inspect.isfunction)
    if function.__module__.startswith(model.__name__) and name != "check"
} | {
    "delta": lambda: geometry_program(hyperbolicity.relative_delta),
    "cone_energy": lambda: geometry_program(trees.cone_energy),
    "PoincareMLR": lambda: module_program(nn.PoincareMLR(3, 1, 1, True), abstract(32, 32)),
    "LorentzMLR": lambda: module_program(nn.LorentzMLR(3), abstract(32, 32)),
    "BusemannMLR": lambda: module_program(nn.BusemannMLR(3), abstract(32, 32)),
    "Prototypes": lambda: module_program(Prototypes(32), abstract(32, 32)),
    "StandardizedMLR": lambda: module_program(nn.StandardizedMLR(3), abstract(32, 32), train=True),
    "MobiusDense": lambda: module_program(nn.MobiusDense(32), abstract(32, 32)),
    "PoincareConv": lambda: module_program(nn.PoincareConv(8, 3), abstract(2, 8, 8, 3)),
    "LorentzBatchNorm": lambda: module_program(nn.LorentzBatchNorm(False), abstract(8, 3)),
    "lenet": lambda: backbone_program(models.LeNet()),
    "conv4": lambda: backbone_program(models.Conv4()),
    "speednet": lambda: backbone_program(models.SpeedNet()),
    "resnet": lambda: backbone_program(models.ResNet()),
    "wrn": lambda: backbone_program(models.WideResNet(10, 2, dropout=0.3)),
    "vgg16": lambda: backbone_program(VGG16(), 224),
    "vit": vit_program,
    "sgd": lambda: optimiser_program(optim.riemannian_sgd(0.1, 0.9)),
    "adam": lambda: optimiser_program(optim.riemannian_adam(0.1)),
    "muon": lambda: optimiser_program(optim.muon(0.1)),
}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def points(count, dim):
    """From the origin to the rim of the ball for c = 0.3."""
    x = normal(count, dim)
    radii = (1 - np.geomspace(1, 1e-5, count)) / 0.3**0.5
    return np.float32(x * (radii / np.linalg.norm(x, axis=1))[:, None])


def pooled_convolution(x, kernel):
    return convolve(max_pool(x), kernel, 1, ((1, 1), (1, 1)))


# Between them they use every primitive. A CPU sums rows of 2 and of 32 numbers in different ways.
COMPILED = {
    "dist": (poincare.dist, points(8, 2), points(9, 2)[:0:-1], 0.3),
    "logits": (
        poincare.mlr_logits_from_tangent,
        normal(8, 32),
        points(3, 32) / 2,
        normal(3, 32),
        0.3,
    ),
    "midpoint": (poincare.einstein_midpoint, points(8, 32), 0.3),
    "lorentz": (lorentz.dist, 10 * normal(8, 3), 10 * normal(8, 3) + 0.1, 0.3),
    "delta": (hyperbolicity.delta, np.abs(normal(9, 9))),
    "binade": (lambda x: x / binade(x), np.float32(np.geomspace(2**-126, 2.0**126, 505))),
    "convolution": (pooled_convolution, normal(2, 32, 32, 64), normal(3, 3, 64, 64)),
}


@functools.partial(jax.jit, static_argnums=0)
def value_and_gradients(function, *arguments):
    y, pullback = jax.vjp(function, *arguments)
    return y, *pullback(np.abs(normal(*y.shape)))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    file = tmp_path_factory.mktemp("plain") / "results"
    settings = {"HYPERJAX_PLAIN": "1", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    subprocess.run([sys.executable, "-P", __file__, file], env=os.environ | settings, check=True)
    return pickle.loads(file.read_bytes())


def test_no_function_traces_to_a_special_operation(plain):
    assert plain["operations"] == {name: set() for name in PROGRAMS | COMPILED}


def test_the_search_finds_each_kind_of_operation_in_the_default_mode():
    found = set().union(*(special_operations(PROGRAMS[name]()) for name in ("delta", "sgd")))
    assert found >= {"hyperjax_gap", "accuracy", "bitcast_convert_type", "platform_index"}
    assert "optimization_barrier" in special_operations(
        geometry_program(poincare.wrapped_normal_sample)
    )
    assert special_operations(jax.make_jaxpr(lambda n: n >> 1)(1)) == {"shift_right_arithmetic"}


@pytest.mark.parametrize("name", COMPILED)
def test_our_rules_and_cpu_lowerings_agree_with_what_jax_derives(plain, name):
    results = value_and_gradients(*COMPILED[name])
    for found, expected in zip(results, plain["results"][name], strict=True):
        np.testing.assert_allclose(found, expected, 0, 1e-5 * np.abs(expected).max(), False)


if __name__ == "__main__":
    operations = {name: special_operations(program()) for name, program in PROGRAMS.items()}
    results = {}
    for name, call in COMPILED.items():
        operations[name] = special_operations(value_and_gradients.trace(*call).jaxpr)
        results[name] = jax.device_get(value_and_gradients(*call))
    Path(sys.argv[1]).write_bytes(pickle.dumps({"operations": operations, "results": results}))
