"""The figures of a report. Each function takes results or arrays, and returns a `Picture`."""

from hyperjax.evaluation.plots.canvas import Picture
from hyperjax.evaluation.plots.curves import (
    accuracy_against,
    attack_comparison,
    attack_curves,
    class_accuracy,
    training_curves,
)
from hyperjax.evaluation.plots.disk import (
    allowed_radius,
    disk,
    distance_histograms,
    embedding_paths,
)
from hyperjax.evaluation.plots.inputs import SHOWN_INPUTS, inputs

__all__ = [
    "SHOWN_INPUTS",
    "Picture",
    "accuracy_against",
    "allowed_radius",
    "attack_comparison",
    "attack_curves",
    "class_accuracy",
    "disk",
    "distance_histograms",
    "embedding_paths",
    "inputs",
    "training_curves",
]
