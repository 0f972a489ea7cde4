"""One file for each experiment: `get_config()`, and the `VARIANTS` that `--config=FILE:NAME` picks.

The variants here are the comparisons that several experiments share. Where two that are chosen
together set one key, the later one in `VARIANTS` wins.
"""

from typing import Any

Variants = dict[str, dict[str, Any]]

HEAD_VARIANTS: Variants = {
    "clipped": {},
    # Unscaled, the features of a network with BatchNorm start at the boundary, with no gradient.
    "unclipped": {"model.clip_radius": None, "model.feature_scale": 0.1},
    "linear": {"model.head": "linear", "model.clip_radius": None},
    "clipped_linear": {"model.head": "linear"},
}

PROTOTYPE_VARIANTS: Variants = {
    "clipped": {},
    "unclipped": {"model.clip_radius": None},
    "euclidean": {"model.head": "linear", "model.clip_radius": None, "fewshot.temperature": 1.0},
    "sphere": {
        "model.head": "linear",
        "model.sphere": True,
        "model.clip_radius": 1.0,
        "fewshot.temperature": 0.05,
    },
}
