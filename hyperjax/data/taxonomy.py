"""A tree over the classes, given as each class's ancestors."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int


@dataclasses.dataclass(frozen=True)
class Taxonomy:
    """Level 0 is the classes themselves, and above the last level is one unnamed root.

    Attributes:
        levels: The name of each level, finest first.
        lineages: For each class, its own name and then its ancestors', one for each level.
        coarse: The inner nodes that label training images. Their labels follow the classes'.

    >>> birds = ("crow", "corvid"), ("jay", "corvid"), ("auk", "alcid")
    >>> Taxonomy(("class", "family"), birds).ancestors.tolist()
    [[0, 1], [1, 1], [2, 0]]
    """

    levels: tuple[str, ...]
    lineages: tuple[tuple[str, ...], ...]
    coarse: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # A stored run comes back from JSON with lists in place of tuples.
        object.__setattr__(self, "lineages", tuple(map(tuple, self.lineages)))
        object.__setattr__(self, "coarse", tuple(self.coarse))
        levels: list[str] = []
        for name in self.levels:  # The classes may be headed "class" as well as Linnaeus's rank.
            levels.append(f"{name} (level {len(levels)})" if name in levels else name)
        object.__setattr__(self, "levels", tuple(levels))
        if {len(lineage) for lineage in self.lineages} != {len(self.levels)}:
            raise ValueError("each lineage must have one name for each level")

    def nodes(self, level: int) -> Sequence[str]:
        """The names on one level: the classes in their own order, and others sorted."""
        names = [lineage[level] for lineage in self.lineages]
        return sorted(set(names)) if level else names

    @property
    def ancestors(self) -> Int[np.ndarray, "classes levels"]:
        """Each class's node on each level, as an index into `nodes`."""
        indices = [{n: i for i, n in enumerate(self.nodes(k))} for k in range(len(self.levels))]
        return np.array([list(map(dict.get, indices, lineage)) for lineage in self.lineages])

    @property
    def covers(self) -> Bool[np.ndarray, "labels classes"]:
        """For each training label, the classes that an image with it may belong to."""
        names = np.array(self.lineages)
        # A name that is on several levels stands for its finest node.
        below = [(matches := names == node)[:, matches.any(0).argmax()] for node in self.coarse]
        return np.vstack([np.eye(len(names), dtype=bool), *below])
