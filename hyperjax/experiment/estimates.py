"""What a new run measures on the features that it starts with: their scale, and a curvature."""

import dataclasses
from collections.abc import Callable

import numpy as np

from hyperjax import pytrees
from hyperjax.errors import UserError
from hyperjax.experiment import stepping
from hyperjax.experiment.frozen import Frozen
from hyperjax.experiment.network import network_of, variable_shapes
from hyperjax.experiment.prepare import Plan
from hyperjax.experiment.run import Run
from hyperjax.manifolds import hyperbolicity

_IMAGES = 5000


def with_estimates(plan: Plan, may_stop: Callable[[], None]) -> Plan:
    record, split, model = plan.record, plan.dataset.train, plan.record.config.model
    if not plan.to_estimate:
        return plan
    network, variables = network_of(record), stepping.first_variables(plan)
    frozen = Frozen.of(record, network, variables)
    run = Run(plan.workdir, record, network, variables, 0, frozen)
    sample = np.random.default_rng(run.config.seed).permutation(len(split.labels))[:_IMAGES]
    images = split.take(sample).images
    if frozen:  # the long part, after which the run finds the features in the cache
        frozen.features(images, "Features", may_stop=may_stop)
    features = run.on_inputs(images, "Features").features
    if "feature_norm" in plan.to_estimate:
        if not (norm := float(np.linalg.norm(features, axis=-1).mean())) > 0:
            raise UserError(f"the features have a mean norm of {norm}, which no factor can change")
        # Rounded, so that hosts and machines agree.
        record = dataclasses.replace(record, norm_factor=float(f"{model.feature_norm / norm:.4g}"))
    if "curvature" in plan.to_estimate:
        delta = hyperbolicity.estimate_relative_delta(features, seed=run.config.seed, draws=3).mean
        if not delta > 0:
            raise UserError(f"the features' relative δ is {delta}, which suggests no curvature")
        c = float(hyperbolicity.curvature_from_relative_delta(delta))
        record = dataclasses.replace(record, initial_curvature=c)
        # Points on the ball know their c.
        shapes = variable_shapes(network_of(record), record.preprocessing.shape)
        return dataclasses.replace(plan, record=record, shapes=shapes)
    return dataclasses.replace(plan, record=record, given=pytrees.flatten(variables))
