"""Gromov's δ of 1,500 points beside hyperbolix: python benchmarks/delta.py"""

import numpy as np
import timing
from hyperbolix.utils.helpers import compute_hyperbolic_delta
from scipy.spatial.distance import cdist

from hyperjax.manifolds import hyperbolicity


def distances(count: int) -> np.ndarray:
    points = np.random.default_rng(0).normal(size=(count, 16))
    return cdist(points, points).astype(np.float32)


def main() -> None:
    timing.print_setting("hyperbolix")
    matrix = distances(1500)
    works = {
        "hyperjax": timing.jax_work(hyperbolicity.delta, matrix),
        # Its "smallest" is twice the largest entry of (A ⊗ A) - A.
        "hyperbolix": timing.jax_work(
            lambda d: compute_hyperbolic_delta(d, "smallest") / 2, matrix
        ),
    }
    seconds = timing.best_seconds(works, budget=5)
    timing.print_table(
        ["δ of 1,500 points", "time", "memory", "δ"],
        [
            [
                name,
                timing.milliseconds(seconds[name]),
                timing.megabytes(work.memory),
                f"{work.run():.6f}",
            ]
            for name, work in works.items()
        ],
    )
    large = timing.jax_work(hyperbolicity.delta, distances(5000)).memory or 0
    timing.print_targets(
        [
            timing.speedup_target("hyperbolix", seconds["hyperbolix"] / seconds["hyperjax"], 3),
            [
                "5,000 points",
                "under 1,000 MB",
                timing.megabytes(large),
                timing.verdict(large < 1e9),
            ],
        ]
    )


if __name__ == "__main__":
    main()
