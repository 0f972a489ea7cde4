"""Keeping equal images apart: in the splits that we draw, and between training and any test."""

import numpy as np
from jaxtyping import Bool

from hyperjax.data.dataset import Split
from hyperjax.errors import UserError
from hyperjax.hashing import Checksums


def hold_out(
    split: Split,
    fraction: float,
    random: np.random.RandomState,
    format_1: bool = False,
    seen: Checksums | None = None,
    classes: int | None = None,
) -> tuple[Split, Split]:
    """Set aside `fraction` of each class: one image or more, but never the class's last.

    Equal images count once and stay together, except in a run of format 1. An image whose mark is
    among those `seen` is never set aside, and nor is one whose label is beyond the `classes`.
    """
    marks = np.arange(len(split.labels)) if format_1 else split.marks[0]
    _, firsts, group_of = np.unique(marks, return_index=True, return_inverse=True)
    shuffled = np.sort(firsts)[random.permutation(len(firsts))]
    by_class = shuffled[np.argsort(split.labels[shuffled], kind="stable")]
    is_held = np.zeros(len(marks), bool)
    is_seen = np.zeros(len(marks), bool) if seen is None else is_among(split, seen)
    for members in np.split(by_class, np.cumsum(np.bincount(split.labels[firsts]))[:-1])[:classes]:
        count = min(max(round(fraction * len(members)), 1), len(members) - 1)
        is_held[members[~is_seen[members]][:count]] = True
    if not is_held.any() and is_seen.any():
        raise UserError(
            "No image is left to test on: the run in model.init_from has seen them all."
        )
    if not is_held.any():
        raise UserError(
            "No image can be held out for evaluation: every class has only one, or copies of one."
        )
    is_held = is_held[firsts[group_of]]
    held = split.take(np.flatnonzero(is_held), f"held out of {split.origin}")
    return split.take(np.flatnonzero(~is_held)), held


def marks_of(*splits: Split | None) -> Checksums:
    """What `is_among` needs to know these images again."""
    return np.unique(np.concatenate([split.marks.ravel() for split in splits if split]))


def is_among(split: Split, marks: Checksums) -> Bool[np.ndarray, " n"]:
    return np.logical_or.reduce(np.isin(split.marks, marks))
