"""A config or a work directory in, results out."""

from hyperjax.experiment.run import Run, load
from hyperjax.experiment.train import train_and_evaluate
from hyperjax.training.signals import Stopped

__all__ = ["Run", "Stopped", "load", "train_and_evaluate"]
