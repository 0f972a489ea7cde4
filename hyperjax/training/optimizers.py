"""Learning-rate schedules, and a rate of its own for the backbone."""

from collections.abc import Callable

import optax


def schedule(
    kind: str, peak: float, steps: int, *, warmup: float, decay_every: float, decay_factor: float
) -> optax.Schedule:
    """`warmup` and `decay_every` are shares of the run, so a shorter run keeps its shape."""
    warmup_steps = min(round(warmup * steps), steps - 1)
    if kind == "cosine":
        return optax.warmup_cosine_decay_schedule(0.0, peak, warmup_steps, steps)
    factor = decay_factor if kind == "step" else 1.0
    decay = optax.exponential_decay(
        peak, max(round(decay_every * steps), 1), factor, staircase=True
    )
    rise = optax.linear_schedule(0.0, 1.0, warmup_steps) if warmup_steps else lambda step: 1.0
    return lambda step: rise(step) * decay(step)


def with_backbone_rate(
    optimizer: Callable[[optax.Schedule], optax.GradientTransformation],
    rate: optax.Schedule,
    scale: float,
) -> optax.GradientTransformation:
    """`optimizer` at `scale` times the rate on the backbone. At 0, not even decay touches it."""
    backbone = optimizer(lambda step: scale * rate(step)) if scale else optax.set_to_zero()
    return optax.partition(
        {"backbone": backbone, "rest": optimizer(rate)},
        lambda params: {name: "backbone" if name == "backbone" else "rest" for name in params},
    )
