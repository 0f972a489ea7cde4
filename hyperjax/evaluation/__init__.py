"""Measurements of any classifier, from its logits function or its outputs."""

from hyperjax.evaluation.accuracy import evaluate_accuracy
from hyperjax.evaluation.geometry import Space, evaluate_geometry, evaluate_hyperbolicity
from hyperjax.evaluation.hierarchy import evaluate_hierarchy
from hyperjax.evaluation.ood import detection_metrics, evaluate_ood, ood_scores
from hyperjax.evaluation.robustness import CIFAR_BUDGET, MNIST_BUDGET, Budget, evaluate_attacks

__all__ = [
    "CIFAR_BUDGET",
    "MNIST_BUDGET",
    "Budget",
    "Space",
    "detection_metrics",
    "evaluate_accuracy",
    "evaluate_attacks",
    "evaluate_geometry",
    "evaluate_hierarchy",
    "evaluate_hyperbolicity",
    "evaluate_ood",
    "ood_scores",
]
