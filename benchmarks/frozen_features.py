"""A frozen backbone's features of some training images, for experiments that train many heads."""

import numpy as np

from hyperjax.cli.settings import load_config
from hyperjax.experiment.run.frozen_backbone import FrozenBackbone
from hyperjax.experiment.starting.plan import Plan
from hyperjax.experiment.starting.start import prepare


def frozen_backbone(choice: str, settings: dict[str, str]) -> tuple[Plan, FrozenBackbone]:
    plan = prepare(load_config(choice, settings)[1])
    frozen = plan.run(plan.first_variables()).frozen
    assert frozen is not None
    return plan, frozen


def folds(labels: np.ndarray, count: int = 5) -> np.ndarray:
    """A fold for each image, with each class spread evenly over them."""
    return np.argsort(np.argsort(labels, kind="stable")) % count
