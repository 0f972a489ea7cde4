"""A config or a work directory in, results out."""

from hyperjax.experiment.comparison import compare
from hyperjax.experiment.prediction import predict
from hyperjax.experiment.results import evaluate
from hyperjax.experiment.run import Run, load
from hyperjax.experiment.subject import Settings
from hyperjax.experiment.train import train_and_evaluate
from hyperjax.training.signals import Stopped

__all__ = [
    "Run",
    "Settings",
    "Stopped",
    "compare",
    "evaluate",
    "load",
    "predict",
    "train_and_evaluate",
]
