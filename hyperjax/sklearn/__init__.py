"""A scikit-learn estimator, for rows of features that are in memory."""

from hyperjax.sklearn.classifier import HyperbolicClassifier

__all__ = ["HyperbolicClassifier"]
