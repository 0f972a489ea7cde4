"""Drawing validation and test images, and keeping copies and subjects on one side of a split."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Bool

from hyperjax.data import order
from hyperjax.data.dataset import Split
from hyperjax.data.sources.splits import Groups, listed, report_left_out
from hyperjax.errors import UserError
from hyperjax.hashing import NO_CHECKSUMS, Checksums

TEST_FRACTION = 0.2  # of each class, for data that comes with no test images


def draw_splits(
    given: Mapping[str, Split],
    class_names: tuple[str, ...],
    validation_fraction: float,
    seed: int,
    seen: Checksums = NO_CHECKSUMS,
    with_test: bool = True,
    groups_of: Callable[[Split], Groups] | None = None,
) -> tuple[Split, Split | None, Split | None]:
    """The training, validation and test images: the data's own, or else held out of the first.

    No test image is drawn from those `seen`. Training labels may go beyond `class_names`, to the
    inner nodes of a taxonomy, and those images are never held out.
    """
    train, validation, test = map(given.get, ("train", "validation", "test"))
    assert train is not None

    def divide(split: Split, fraction: float, stream: int, seen: Checksums) -> tuple[Split, Split]:
        random, is_class = order.generator(seed, stream), split.labels < len(class_names)
        groups = groups_of(split) if groups_of else split.groups
        is_held = _held_out(split, is_class, groups, fraction, random, seen)
        origin = f"held out of {split.origin}"
        if split.subjects and not groups_of:
            origin += f", with each subject in {listed(split.subjects.columns)} on one side"
        held = split.take(np.flatnonzero(is_held & is_class), origin)
        kept = split.take(np.flatnonzero(~is_held))
        return kept, dataclasses.replace(held, class_names=class_names)

    if test is None:
        validation, test = None, validation
    if test is None and with_test:
        train, test = divide(train, TEST_FRACTION, order.TEST, seen)
    if validation_fraction:
        if validation:
            report_left_out("the data", [validation.origin], "for data.validation_fraction")
        train, validation = divide(train, validation_fraction, order.VALIDATION, NO_CHECKSUMS)
    return train, validation, test


def _held_out(
    split: Split,
    is_class: Bool[np.ndarray, " n"],
    groups: Groups,
    fraction: float,
    random: np.random.RandomState,
    seen: Checksums,
) -> Bool[np.ndarray, " n"]:
    """`fraction` of each class's groups: one or more, but never the class's last."""
    _, firsts, group_of = np.unique(groups, return_index=True, return_inverse=True)
    shuffled = np.sort(firsts)[random.permutation(len(firsts))]
    by_class = shuffled[np.argsort(split.labels[shuffled], kind="stable")]
    is_held, is_seen = np.zeros(len(groups), bool), in_seen_group(split, seen, groups)
    for members in np.split(by_class, np.cumsum(np.bincount(split.labels[firsts]))[:-1]):
        count = min(max(round(fraction * len(members)), 1), len(members) - 1)
        is_held[members[is_class[members] & ~is_seen[members]][:count]] = True
    if not is_held.any() and is_seen.any():
        raise UserError(
            "No image is left to test on: the run in model.init_from has seen them all."
        )
    if not is_held.any():
        raise UserError(
            "No image can be held out for evaluation: every class has only one image or subject."
        )
    return is_held[firsts[group_of]]


def hashes_of(*splits: Split | None) -> Checksums:
    """The hashes by which `is_among` knows the images of these splits."""
    return np.unique(np.concatenate([split.image_hashes.ravel() for split in splits if split]))


def is_among(split: Split, hashes: Checksums) -> Bool[np.ndarray, " n"]:
    return np.logical_or.reduce(np.isin(split.image_hashes, hashes))


def in_seen_group(
    split: Split, seen: Checksums, groups: Groups | None = None
) -> Bool[np.ndarray, " n"]:
    """Which images were `seen`, or are a copy or show the subject of one that was."""
    groups = split.groups if groups is None else groups
    return np.isin(groups, groups[is_among(split, seen)])
