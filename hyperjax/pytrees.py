"""Pytrees as flat dictionaries, with keys such as "params.head.p.value"."""

from collections.abc import Mapping
from typing import Any

import jax
from jaxtyping import PyTree


def flatten(tree: PyTree) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def unflatten(flat: Mapping[str, Any], template: PyTree) -> PyTree:
    """A tree like `template`, with its leaves from `flat`, which may have more."""
    leaves = [flat[key] for key in flatten(template)]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)
