"""A config or a work directory in, results out."""

from hyperjax.experiment.comparison import compare
from hyperjax.experiment.evaluation import evaluate
from hyperjax.experiment.evaluators.evaluator import Evaluator, Result
from hyperjax.experiment.evaluators.settings import Settings
from hyperjax.experiment.exporting import export
from hyperjax.experiment.prediction import predict
from hyperjax.experiment.run.run import Run, load
from hyperjax.experiment.task import Task
from hyperjax.experiment.tasks.classification import Classification
from hyperjax.experiment.train import train_and_evaluate
from hyperjax.training.signals import Stopped
from hyperjax.training.state import State

__all__ = [
    "Classification",
    "Evaluator",
    "Result",
    "Run",
    "Settings",
    "State",
    "Stopped",
    "Task",
    "compare",
    "evaluate",
    "export",
    "load",
    "predict",
    "train_and_evaluate",
]
