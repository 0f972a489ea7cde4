"""What a new run measures on the features that it starts with: their statistics and a curvature."""

import dataclasses
from collections.abc import Callable

import numpy as np

from hyperjax import data, pytrees
from hyperjax.errors import UserError
from hyperjax.experiment.run.network import for_training, network_of, variable_shapes
from hyperjax.experiment.starting.plan import Plan
from hyperjax.manifolds import hyperbolicity
from hyperjax.moments import column_moments
from hyperjax.sampling import sample_rows

_IMAGES = 5000
_SILENCING_SCALE = 1e30  # It hides a constant column, whose weights training never sets.


def with_estimates(plan: Plan, may_stop: Callable[[], None]) -> Plan:
    if "statistics" in plan.to_estimate:
        plan = _with_statistics(plan, may_stop)
    return _with_curvature(plan, may_stop) if "curvature" in plan.to_estimate else plan


def _with_statistics(plan: Plan, may_stop: Callable[[], None]) -> Plan:
    """The plan with the mean and the scale of inputs that training cannot change."""
    if plan.record.preprocessing.takes_features:
        # Every row counts, since one huge value that a sample missed would stay huge.
        mean, variance = column_moments(plan.dataset.train.images)
        scale = np.sqrt(variance * np.count_nonzero(variance))  # Columns may have any units.
    else:
        frozen = plan.run(plan.first_variables()).frozen
        assert frozen is not None
        plan = dataclasses.replace(plan, given=plan.given | pytrees.flatten(frozen.variables))
        mean, variance = column_moments(
            frozen.features(_sample(plan), "Features", may_stop=may_stop)
        )
        scale = np.full_like(mean, np.sqrt(variance.sum()))
    if not variance.any():
        raise UserError(
            "All training images have the same features, so no class can be told apart."
        )
    limits = np.finfo(np.float32)
    scale = np.where(scale > 0, scale, _SILENCING_SCALE).clip(limits.tiny, limits.max)
    prefix = f"batch_stats.{plan.network.fixed_statistics}"
    measured = {f"{prefix}.mean": mean.astype("f4"), f"{prefix}.scale": scale.astype("f4")}
    return dataclasses.replace(plan, given=plan.given | measured)


def _with_curvature(plan: Plan, may_stop: Callable[[], None]) -> Plan:
    run, images = plan.run(plan.first_variables()), _sample(plan)
    if run.frozen:  # This pass is long and may be stopped. The next line reads its cache.
        run.frozen.features(images, "Features", may_stop=may_stop)
    features = run.standardized(run.on_inputs(images, "Features").features)
    delta = hyperbolicity.estimate_relative_delta(features, seed=run.config.seed, draws=3).mean
    if not delta > 0:
        raise UserError(f"the features' relative δ is {delta}, which suggests no curvature")
    c = float(hyperbolicity.curvature_from_relative_delta(delta))
    record = dataclasses.replace(plan.record, initial_curvature=c)
    network = network_of(record, plan.task.has_head)
    task = dataclasses.replace(plan.task, network=for_training(network, record.config))
    shapes = variable_shapes(
        network, record.preprocessing.shape
    )  # Points on the ball hold their c.
    return dataclasses.replace(plan, record=record, task=task, network=network, shapes=shapes)


def _sample(plan: Plan) -> data.ResizedImages:
    split = plan.dataset.train
    return split.take(sample_rows(len(split.labels), _IMAGES, plan.record.config.seed)).images
