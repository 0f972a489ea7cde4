"""Values and derivatives in float32 against the textbook formulas in many digits."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

from hyperjax.manifolds import poincare
from hyperjax.primitives import corrected_log

from . import oracle

DIM = 32


def cases(name, regime, count):
    """Cases in a plane and in the whole space, in one shape so that one program runs them."""
    flat, full = (oracle.draw(name, regime, count, dim) for dim in (2, DIM))
    return {
        key: np.concatenate(
            [
                np.pad(
                    flat[key], [(0, n - m) for n, m in zip(a.shape, flat[key].shape, strict=True)]
                ),
                a,
            ]
        )
        for key, a in full.items()
    }


def as_on_a_tpu(function, arguments):
    """The program that a TPU gets, to run on the CPU."""
    anywhere = [export.DisabledSafetyCheck.platform()]
    exported = export.export(function, platforms=["tpu"], disabled_checks=anywhere)(*arguments)
    program = exported.mlir_module()
    assert not re.search(r"[x<]f64>|stablehlo.(power|tanh|logistic|log_plus_one)|chlo\.", program)
    for line in re.findall(r"stablehlo.(?:exponential|log)\b.*", program):
        assert "HIGHEST" in line
    return jax.jit(exported.call, compiler_options={"xla_backend_optimization_level": 0})


@pytest.mark.parametrize("name", oracle.FORMULAS)
def test_values(name):
    function = jax.jit(jax.vmap(oracle.ours(name)))
    portable = as_on_a_tpu(function, cases(name, "interior", 8).values())
    for regime in oracle.regimes(name):
        arguments = cases(name, regime, 8)
        with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
            results = function(*arguments.values()), portable(*arguments.values())
        exact = oracle.exact(name, arguments)
        for result in results:
            assert result.dtype == jnp.float32
            errors = oracle.errors(name, arguments, result, exact)
            assert errors.max() <= oracle.REQUIRED[regime], regime


def test_a_logarithm_that_is_thousands_of_ulps_off_is_corrected():
    x = np.float32([1.4, 10, 1e7, 1e30])
    estimate = np.float32(np.log(x) * (1 + 5000 * 2.0**-23))
    np.testing.assert_allclose(corrected_log(x, estimate), np.log(np.float64(x)), 3e-7)


@pytest.mark.parametrize("c", [0.005, 0.3, 1.0, 2.0, 4.0])
def test_the_rim_is_exact_when_the_compiler_knows_c_or_x(c):
    x = np.random.default_rng(0).normal(size=(8, 512))
    x = np.float32((1 - 1e-5) / c**0.5 * x / np.linalg.norm(x, axis=1, keepdims=True))
    exact = oracle.exact("poincare.conformal_factor", {"x": x, "c": np.full(8, c, np.float32)})
    both = jax.jit(lambda y: [poincare.conformal_factor(z, c) for z in (x, y)])
    for program in both, as_on_a_tpu(both, [x]):
        np.testing.assert_allclose(program(x), [exact, exact], 2e-5)


def special_points(name):
    """The places where a clamp or a floor would give a wrong derivative."""
    usual = {key: a[0] for key, a in oracle.draw(name, "interior", 1, 3, seed=1).items()}
    points = dict.fromkeys(["interior", "c = 0", "0", "x = y", "boundary"], usual)
    if "busemann" not in name:  # It is smooth in √c, so its slope in c is infinite at 0.
        points["c = 0"] = usual | {"c": np.float32(0)}
    if not name.endswith(("dist0", ".dist", "norm")):  # These have a kink there.
        points["0"] = usual | {key: 0 * usual[key] for key in usual.keys() & {"x", "u", "v", "p"}}
        if "y" in usual:
            points["x = y"] = usual | {"y": usual["x"]}
    if name in AT_THE_RIM:
        regime = "far" if "tangent" in name else "rim"
        points["boundary"] = {key: a[0] for key, a in oracle.draw(name, regime, 1, 3).items()}
    return points


AT_THE_RIM = {
    f"poincare.{name}"
    for name in (
        "dist",
        "dist0",
        "sqdist",
        "logmap",
        "logmap0",
        "mlr_logits",
        "mlr_logits_from_tangent",
    )
}


def exact_derivatives(name, point, direction):
    """The first two derivatives along `direction`, from steps that avoid the point itself."""
    step = oracle.mp.mpf(10) ** -20
    a, b, c = (
        oracle.FORMULAS[name](
            *(oracle.precise(point[k]) + oracle.precise(direction[k]) * (n * step) for k in point)
        )
        for n in (1, 2, 3)
    )
    return [np.array(z, float) for z in ((b - a) / step, (a - 2 * b + c) / step**2)]


@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize("name", oracle.FORMULAS)
def test_first_and_second_derivatives(name):
    def function(point):
        result = oracle.ours(name)(*(point[key] for key in oracle.parameters(name)))
        # The time coordinate is infinite at c = 0.
        return result[1:] if name.startswith("lorentz") and result.shape == (4,) else result

    def derivatives(point, direction, weights):
        gradient = jax.grad(lambda point: jnp.sum(weights * function(point)))
        both = jax.jvp(gradient, (point,), (direction,))
        return [sum(jnp.sum(g[key] * direction[key]) for key in point) for g in both]

    rng, points, rows, expected = np.random.default_rng(0), special_points(name), [], []
    for point in points.values():
        direction = {key: np.float32(rng.uniform(0.1, 1, a.shape)) for key, a in point.items()}
        direction["c"] *= point["c"] or 1
        exact = [d[-3:] if d.ndim else d for d in exact_derivatives(name, point, direction)]
        rows.append((point, direction, np.float32(rng.uniform(0.5, 1, exact[0].shape))))
        expected.append(exact)
    with jax.disable_jit():  # Compiling each of these would take four times as long.
        results = jax.vmap(derivatives)(*jax.tree.map(lambda *a: np.stack(a), *rows))
    for i, place in enumerate(points):
        for got, want in zip(results, expected[i], strict=True):
            assert abs(got[i] - np.sum(rows[i][2] * want)) <= 1e-4 * max(1, abs(want).max()), place
