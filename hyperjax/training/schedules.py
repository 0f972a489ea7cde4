"""Learning rates over the course of a run."""

import optax


def schedule(
    kind: str, peak: float, steps: int, *, warmup: float, decay_every: float, decay_factor: float
) -> optax.Schedule:
    """`warmup` and `decay_every` are fractions of the run, so a shorter run keeps its shape."""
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
