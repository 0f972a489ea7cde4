"""A frozen backbone's features of some training images, for experiments that train many heads."""

import numpy as np

from hyperjax.cli.settings import load_config
from hyperjax.experiment import stepping
from hyperjax.experiment.frozen import Frozen
from hyperjax.experiment.network import network_of
from hyperjax.experiment.prepare import Plan, prepare


def frozen_backbone(choice: str, settings: dict[str, str]) -> tuple[Plan, Frozen]:
    plan = prepare(load_config(choice, settings)[1])
    frozen = Frozen.of(plan.record, network_of(plan.record), stepping.first_variables(plan))
    assert frozen is not None
    return plan, frozen


def folds(labels: np.ndarray, count: int = 5) -> np.ndarray:
    """A fold for each image, with each class spread evenly over them."""
    return np.argsort(np.argsort(labels, kind="stable")) % count
