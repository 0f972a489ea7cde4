"""Float32 errors against 150-digit arithmetic, beside the peers: python benchmarks/exactness.py"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
import timing

sys.path.append(str(Path(__file__).parent.parent / "tests" / "manifolds"))
import oracle

# An operation, a regime, its arguments with a row a case, and the exact results.
Cases = Iterator[tuple[str, str, dict[str, np.ndarray], np.ndarray]]
Library = dict[str, Callable[..., np.ndarray]]

COMMON = ("mobius_add", "expmap0", "logmap0", "expmap", "logmap", "dist", "transport")


def drawn_cases(count: int, seed: int) -> Cases:
    for name in oracle.FORMULAS:
        for regime in oracle.regimes(name):
            for dim in 2, 32:
                arguments = oracle.draw(name, regime, count, dim, seed)
                yield name, regime, arguments, oracle.exact(name, arguments)


def stored_cases(path: Path) -> Cases:
    groups = defaultdict(list)
    for key, array in np.load(path).items():
        groups[tuple(key.split("/")[:3])].append(array)
    for (operation, regime, _), (*arrays, exact) in groups.items():
        name = f"poincare.{operation}"
        yield name, regime, dict(zip(oracle.parameters(name), arrays, strict=True)), exact


def batched(functions: dict[str, Callable]) -> Library:
    return {name: jax.jit(jax.vmap(function)) for name, function in functions.items()}


def peers() -> dict[str, Library]:
    """Each peer's version of the operations that all of them have."""
    import torch
    from geoopt.manifolds.stereographic import math as geoopt
    from hyperbolix.manifolds import Poincare
    from hypll.manifolds.poincare_ball.math import diffgeom as hypll

    def by_row(function: Callable, keyword: str, sign: int) -> Callable[..., np.ndarray]:
        def run(*arrays: np.ndarray) -> np.ndarray:
            tensors = (torch.tensor(array, device=timing.torch_device()) for array in arrays)
            rows = zip(*tensors, strict=True)
            return np.stack([function(*row, **{keyword: sign * c}).cpu() for *row, c in rows])

        return run

    ball = Poincare()
    geoopts = [*(getattr(geoopt, name) for name in COMMON[:-1]), geoopt.parallel_transport]
    hyplls = [*(getattr(hypll, name) for name in COMMON[:-1]), hypll.transp]
    hyperbolixes = [
        ball.addition,
        ball.expmap_0,
        ball.logmap_0,
        lambda x, v, c: ball.expmap(v, x, c),
        lambda x, y, c: ball.logmap(y, x, c),
        ball.dist,
        lambda x, y, v, c: ball.ptransp(v, x, y, c),
    ]
    names = [f"poincare.{name}" for name in COMMON]
    return {
        "geoopt": {n: by_row(f, "k", -1) for n, f in zip(names, geoopts, strict=True)},
        "HypLL": {n: by_row(f, "c", 1) for n, f in zip(names, hyplls, strict=True)},
        "hyperbolix": batched(dict(zip(names, hyperbolixes, strict=True))),
    }


def worst(errors: list[float]) -> str:
    return f"{np.max(errors):.0e}".replace("e-0", "e-").replace("e+00", "") if errors else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "file",
        nargs="?",
        type=Path,
        help="an .npz of cases: OP/REGIME/DIM/ARGUMENT in call order, then OP/REGIME/DIM/out",
    )
    parser.add_argument("--count", type=int, default=50, help="cases a regime and dimension")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args()

    timing.print_setting(*([] if options.alone else ["torch", "geoopt", "hypll", "hyperbolix"]))
    libraries = {"hyperjax": batched({name: oracle.ours(name) for name in oracle.FORMULAS})}
    libraries |= {} if options.alone else peers()
    cases = stored_cases(options.file) if options.file else drawn_cases(options.count, options.seed)
    common, ours = defaultdict(list), defaultdict(lambda: defaultdict(list))
    for name, regime, arguments, exact in cases:
        for library, functions in libraries.items():
            if name not in functions:
                continue
            errors = oracle.errors(name, arguments, functions[name](*arguments.values()), exact)
            if name.removeprefix("poincare.") in COMMON:
                common[library, regime].extend(errors)
            if library == "hyperjax":
                ours[name][regime].extend(errors)

    limits = oracle.REQUIRED
    print(f"The worst error of {', '.join(COMMON)}:\n")
    timing.print_table(
        ["regime", *libraries],
        [[r, *(worst(common[name, r]) for name in libraries)] for r in limits if r != "far"],
    )

    def cell(errors: list[float], limit: float) -> str:
        over = sum(not error <= limit for error in errors)
        return f"**{worst(errors)}** ({over} of {len(errors)})" if over else worst(errors)

    print("The worst error of each of hyperjax's operations, and in bold any over the target:\n")
    rows = [[f"`{name}`", *(cell(ours[name][r], limits[r]) for r in limits)] for name in ours]
    target = ["target", *(worst([limit]) for limit in limits.values())]
    timing.print_table(["operation", *limits], [target, *rows])


if __name__ == "__main__":
    main()
