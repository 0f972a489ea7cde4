"""Learning-rate schedules, and an optimiser of its own for each kind of parameter."""

from collections.abc import Mapping

import jax
import optax
from jaxtyping import PyTree

from hyperjax.optim import OnBall


def schedule(
    kind: str, peak: float, steps: int, *, warmup: float, decay_every: float, decay_factor: float
) -> optax.Schedule:
    """`warmup` and `decay_every` are shares of the run, so a shorter run keeps its shape."""
    warmup_steps = min(round(warmup * steps), steps - 1)
    if kind == "cosine":
        return optax.warmup_cosine_decay_schedule(0.0, peak, warmup_steps, steps)
    if kind == "linear":
        up = optax.linear_schedule(0.0, peak, warmup_steps)
        down = optax.linear_schedule(peak, 0.0, steps - warmup_steps)
        return optax.join_schedules([up, down], [warmup_steps])
    factor = decay_factor if kind == "step" else 1.0
    decay = optax.exponential_decay(
        peak, max(round(decay_every * steps), 1), factor, staircase=True
    )
    rise = optax.linear_schedule(0.0, 1.0, warmup_steps) if warmup_steps else lambda step: 1.0
    return lambda step: rise(step) * decay(step)


def scaled(rate: optax.Schedule, factor: float) -> optax.Schedule:
    return lambda step: factor * rate(step)


def by_group(
    optimizers: Mapping[str, optax.GradientTransformation],
) -> optax.GradientTransformation:
    """Give each parameter to the optimiser of the narrowest group that it is in.

    "backbone" and "rest" are required. "filters" takes the backbone's convolution kernels and the
    projection's matrix, and "ball" takes the head's points on the ball.
    """

    def group(path: tuple, node: PyTree) -> str:
        is_filter = (path[0].key, getattr(node, "ndim", 0)) in (("backbone", 4), ("projection", 2))
        if is_filter and "filters" in optimizers:
            return "filters"
        if path[0].key == "backbone":
            return "backbone"
        return "ball" if isinstance(node, OnBall) and "ball" in optimizers else "rest"

    return optax.partition(
        dict(optimizers),
        lambda params: jax.tree.map_with_path(
            group, params, is_leaf=lambda node: isinstance(node, OnBall)
        ),
    )
