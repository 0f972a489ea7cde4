"""Trees in the Poincaré ball. A tree is `parents`: node i's parent, or -1 for a root.

Several roots are taken as the children of one more, which is not returned.
"""

from hyperjax.manifolds.trees.cones import cone_energy, lorentz_cone_energy
from hyperjax.manifolds.trees.construction import embed
from hyperjax.manifolds.trees.quality import Distortion, Ranking, distortion, ranking
from hyperjax.manifolds.trees.structure import ancestor_pairs, depths, path_lengths

__all__ = [
    "Distortion",
    "Ranking",
    "ancestor_pairs",
    "cone_energy",
    "depths",
    "distortion",
    "embed",
    "lorentz_cone_energy",
    "path_lengths",
    "ranking",
]
