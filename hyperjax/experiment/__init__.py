"""A config or a work directory in, results out."""

from hyperjax.experiment.comparison import compare
from hyperjax.experiment.evaluation import evaluate
from hyperjax.experiment.evaluators.evaluator import Evaluator, Result
from hyperjax.experiment.exporting import export
from hyperjax.experiment.prediction import predict
from hyperjax.experiment.run import Run, load
from hyperjax.experiment.settings import Settings
from hyperjax.experiment.tasks.task import Task
from hyperjax.experiment.train import train_and_evaluate
from hyperjax.training.signals import Stopped

__all__ = [
    "Evaluator",
    "Result",
    "Run",
    "Settings",
    "Stopped",
    "Task",
    "compare",
    "evaluate",
    "export",
    "load",
    "predict",
    "train_and_evaluate",
]
