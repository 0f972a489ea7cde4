"""The textbook formulas in 150-digit arithmetic, and inputs that are hard for float32.

The tests and benchmarks/exactness.py share this. A formula's parameter names say how its inputs
are drawn, and it takes one case at a time.
"""

import inspect

import numpy as np
from mpmath import MPContext

from hyperjax import manifolds

mp = MPContext()
mp.dps = 150

# The largest relative error that each regime allows on the ball.
REQUIRED = {"origin": 5e-6, "interior": 5e-6, "near": 5e-6, "far": 5e-6, "edge": 1e-5, "rim": 2e-5}


def norm(x):
    return mp.sqrt(x @ x)


def unit(x):
    return x / (norm(x) or 1)


class Poincare:
    def conformal_factor(x, c):
        return 2 / (1 - c * (x @ x))

    def mobius_add(x, y, c):
        top = x * (1 + 2 * c * (x @ y) + c * (y @ y)) + y * (1 - c * (x @ x))
        return top / (1 + 2 * c * (x @ y) + c * c * (x @ x) * (y @ y))

    def mobius_scalar_mul(r, x, c):
        return unit(x) * (mp.tanh(r * mp.atanh(mp.sqrt(c) * norm(x))) / mp.sqrt(c))

    def mobius_matvec(m, x, c):
        angle = norm(m @ unit(x)) * mp.atanh(mp.sqrt(c) * norm(x))
        return unit(m @ x) * (mp.tanh(angle) / mp.sqrt(c))

    def gyration(x, y, v, c):
        add = Poincare.mobius_add
        return add(-add(x, y, c), add(x, add(y, v, c), c), c)

    def expmap0(u, c):
        return unit(u) * (mp.tanh(mp.sqrt(c) * norm(u)) / mp.sqrt(c))

    def logmap0(x, c):
        return unit(x) * (mp.atanh(mp.sqrt(c) * norm(x)) / mp.sqrt(c))

    def expmap(x, v, c):
        return Poincare.mobius_add(x, Poincare.expmap0(v / (1 - c * (x @ x)), c), c)

    def logmap(x, y, c):
        return Poincare.logmap0(Poincare.mobius_add(-x, y, c), c) * (1 - c * (x @ x)) * any(x != y)

    def geodesic(t, x, y, c):
        step = Poincare.mobius_scalar_mul(t, Poincare.mobius_add(-x, y, c), c)
        return Poincare.mobius_add(x, step, c)

    def transport(x, y, v, c):
        return Poincare.gyration(y, -x, v, c) * ((1 - c * (y @ y)) / (1 - c * (x @ x)))

    def dist(x, y, c):
        gaps = (1 - c * (x @ x)) * (1 - c * (y @ y))
        return mp.acosh(1 + 2 * c * norm(x - y) ** 2 / gaps) / mp.sqrt(c)

    def sqdist(x, y, c):
        return Poincare.dist(x, y, c) ** 2

    def dist0(x, c):
        return Poincare.dist(x, 0 * x, c)

    def einstein_midpoint(xs, c):
        klein = Klein.einstein_midpoint([2 * x / (1 + c * (x @ x)) for x in xs], c)
        return Klein.to_poincare(klein, c)

    def dist_to_hyperplane(x, p, a, c):
        z = Poincare.mobius_add(-p, x, c)
        return mp.asinh(2 * mp.sqrt(c) * (z @ unit(a)) / (1 - c * (z @ z))) / mp.sqrt(c)

    def mlr_logits(x, p, a, c):
        return 2 * norm(a) * Poincare.dist_to_hyperplane(x, p, a, c)

    def mlr_logits_from_tangent(u, p, a, c):
        return Poincare.mlr_logits(Poincare.expmap0(u, c), p, a, c)

    def busemann(x, ideal, c):
        return mp.log(norm(unit(ideal) - x * mp.sqrt(c)) ** 2 / (1 - c * (x @ x))) / mp.sqrt(c)

    def busemann_from_tangent(u, ideal, c):
        return Poincare.busemann(Poincare.expmap0(u, c), ideal, c)


def minkowski(u, v):
    return u[1:] @ v[1:] - u[0] * v[0]


def point(x, c):
    return np.array([mp.sqrt(1 / c + x[1:] @ x[1:]), *x[1:]])


def tangent(x, v, c):
    return np.array([x[1:] @ v[1:] / point(x, c)[0], *v[1:]])


class Lorentz:
    def to_poincare(x, c):
        return x[1:] / (1 + mp.sqrt(c) * point(x, c)[0])

    def norm(x, v, c):
        return mp.sqrt(minkowski(tangent(x, v, c), tangent(x, v, c)))

    def expmap0(u, c):
        return Lorentz.expmap(0 * u, u, c)

    def logmap0(x, c):
        return Lorentz.logmap(0 * x, x, c)

    def expmap(x, v, c):
        t = mp.sqrt(c) * Lorentz.norm(x, v, c)
        return point(x, c) * mp.cosh(t) + tangent(x, v, c) * (mp.sinh(t) / (t or 1))

    def logmap(x, y, c):
        t = mp.sqrt(c) * Lorentz.dist(x, y, c)
        return (point(y, c) - point(x, c) * mp.cosh(t)) * (t / (mp.sinh(t) or 1))

    def geodesic(t, x, y, c):
        return Lorentz.expmap(x, Lorentz.logmap(x, y, c) * t, c)

    def transport(x, y, v, c):
        x, y, v = point(x, c), point(y, c), tangent(x, v, c)
        return v + (x + y) * (c * minkowski(y, v) / (1 - c * minkowski(x, y)))

    def dist(x, y, c):
        d = point(x, c) - point(y, c)
        return mp.acosh(1 + c * minkowski(d, d) / 2) / mp.sqrt(c)

    def sqdist(x, y, c):
        return Lorentz.dist(x, y, c) ** 2

    def dist0(x, c):
        return Lorentz.dist(x, 0 * x, c)

    def einstein_midpoint(xs, c):
        total = sum(point(x, c) for x in xs)
        return total / mp.sqrt(-c * minkowski(total, total))

    def mlr_logits(x, a, r, c):
        x, t = point(x, c), mp.sqrt(c) * r
        alpha = mp.cosh(t) * (a @ x[1:]) - mp.sinh(t) * norm(a) * x[0]
        return norm(a) * mp.asinh(mp.sqrt(c) * alpha / norm(a)) / mp.sqrt(c)

    def mlr_logits_from_tangent(u, a, r, c):
        return Lorentz.mlr_logits(Lorentz.expmap0(u, c), a, r, c)

    def busemann(x, ideal, c):
        return Poincare.busemann(Lorentz.to_poincare(x, c), ideal, c)


class Klein:
    def to_poincare(x, c):
        return x / (1 + mp.sqrt(1 - c * (x @ x)))

    def dist(x, y, c):
        return Poincare.dist(Klein.to_poincare(x, c), Klein.to_poincare(y, c), c)

    def dist0(x, c):
        return Klein.dist(x, 0 * x, c)

    def einstein_midpoint(xs, c):
        factors = [1 / mp.sqrt(1 - c * (x @ x)) for x in xs]
        return sum(x * f for x, f in zip(xs, factors, strict=True)) / sum(factors)


FORMULAS = {
    f"{model.__name__.lower()}.{name}": formula
    for model in (Poincare, Lorentz, Klein)
    for name, formula in inspect.getmembers(model, inspect.isfunction)
}


def parameters(name):
    return list(inspect.signature(FORMULAS[name]).parameters)


def regimes(name):
    """Every formula has the four radii; pairs can also be near, and tangents far."""
    extra = ["near"] * ("y" in parameters(name)) + ["far"] * name.endswith("from_tangent")
    return ["origin", "interior", "edge", "rim", *extra]


def draw(name, regime, count, dim, seed=0):
    """Float32 arguments by name, a row a case. Lorentz points are images of the ball's."""
    rng = np.random.default_rng(seed)
    c = rng.choice([0.005, 0.3, 1.0, 4.0], (count, 1)).astype(np.float32).astype(float)

    def scaled(lengths):
        v = rng.normal(size=(count, dim))
        return v / np.linalg.norm(v, axis=1, keepdims=True) * lengths / np.sqrt(c)

    def uniform(low, high):
        return rng.uniform(low, high, (count, 1))

    def tiny():
        return 10 ** uniform(-8, -3) * (uniform(0, 1) > 0.1)

    def radii():
        if regime in ("edge", "rim"):
            return 1 - 10 ** (uniform(-3, -2) if regime == "edge" else uniform(-5, -4))
        return tiny() if regime == "origin" else uniform(0.05, 0.8)

    def gap(x):
        return 1 - c * np.sum(x * x, axis=-1, keepdims=True)

    x, w = scaled(radii()), scaled(uniform(0.05, 1))
    drawn = {
        "x": x,
        "y": x + scaled(tiny()) if regime == "near" else scaled(radii()),
        "xs": np.stack([scaled(radii()) for _ in range(5)]),
        "v": w * gap(x),
        "u": scaled(uniform(5, 40) if regime == "far" else np.arctanh(radii())),
        "p": scaled(uniform(0.05, 0.6)),
        "a": scaled(uniform(0.2, 2)) * np.sqrt(c),
        "ideal": scaled(1.0),
        "m": rng.normal(size=(count, 3, dim)) / np.sqrt(dim),
        "r": uniform(-2, 2)[:, 0],
        "t": uniform(0, 1)[:, 0],
        "c": c[:, 0],
    }
    if name.startswith("lorentz"):
        drawn |= {key: 2 * drawn[key] / gap(drawn[key]) for key in ("x", "y", "xs")}
        drawn["v"] = 2 * w + 4 * c * np.sum(x * w, axis=1, keepdims=True) * x / gap(x)
        drawn["u"] *= 2
        for key in "x", "y", "xs", "v", "u":  # Neither side reads the time coordinate.
            drawn[key] = np.insert(drawn[key], 0, 0, axis=-1)
    drawn["xs"] = drawn["xs"].swapaxes(0, 1)
    return {key: drawn[key].astype(np.float32) for key in parameters(name)}


def precise(array):
    return np.vectorize(mp.mpf, otypes=[object])(np.asarray(array, float))


def exact(name, arguments):
    """The formula on each row of the arguments, rounded to float64."""
    rows = zip(*map(precise, arguments.values()), strict=True)
    return np.array([FORMULAS[name](*row) for row in rows], float)


def errors(name, arguments, result, reference):
    """Relative errors by row. Signed distances cross 0, so theirs is on the scale 1/√c at least."""
    result, reference = (np.asarray(z, float).reshape(len(z), -1) for z in (result, reference))
    scale = np.linalg.norm(reference, axis=1)
    if "a" in arguments or "ideal" in arguments:
        size = np.linalg.norm(arguments["a"], axis=1) if "mlr" in name else 1
        scale = np.maximum(scale, size / np.sqrt(arguments["c"]))
    return np.linalg.norm(result - reference, axis=1) / np.where(scale == 0, 1, scale)


def ours(name):
    """hyperjax's function, for one case in the formula's own shapes."""
    model, operation = name.split(".")
    function = getattr(getattr(manifolds, model), operation)
    if "mlr" in name or name.endswith("from_tangent"):
        return lambda x, *rest: function(x, *(row[None] for row in rest[:-1]), rest[-1])[0]
    return function
