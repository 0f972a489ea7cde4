import itertools
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from hyperjax.parallel import AXIS
from hyperjax.training import signals
from hyperjax.training.loop import Diverged, run_steps
from hyperjax.training.state import State


def descend(targets, *, snapshots, steps_per_dispatch=1, received_signal=lambda: 0, later=None):
    """SGD on (w - target)² / 2 at rate 1/2, with the targets spread over the devices.

    From the step `later` on, the targets are doubled.
    """

    def step_towards(factor):
        def step(state, resident, targets):
            gradient = jax.lax.pmean(state.variables["params"] - factor * targets.mean(), AXIS)
            variables = {"params": state.variables["params"] - gradient / 2}
            metrics = {"loss": gradient**2 / 2, "gradient_norm": abs(gradient)}
            return state._replace(step=state.step + 1, variables=variables), metrics

        return step

    stages, logged = {0: step_towards(1)} | ({later: step_towards(2)} if later else {}), {}
    snapshots = run_steps(
        stages,
        State.first(jax.random.key(0), {"params": jnp.zeros(())}, optax.identity(), False),
        (),
        (np.float32([-1, 1, -2, 2]) + np.float32(target) for target in targets),
        last_step=snapshots[-1],
        snapshots=snapshots,
        steps_per_dispatch=steps_per_dispatch,
        on_metrics=logged.__setitem__,
        received_signal=received_signal,
    )
    return snapshots, logged


@pytest.mark.parametrize("steps_per_dispatch", [1, 3])
def test_each_input_is_used_once_however_steps_are_dispatched(steps_per_dispatch):
    snapshots, logged = descend(range(99), snapshots=[4, 11], steps_per_dispatch=steps_per_dispatch)
    reached = {snapshot.step: snapshot.state.weights["params"] for snapshot in snapshots}
    expected = list(itertools.accumulate(range(11), lambda w, t: (w + t) / 2, initial=0))
    assert reached == {4: expected[4], 11: expected[11]}
    norms = {step: metrics["gradient_norm"] for step, metrics in logged.items()}
    assert norms == {step: step - 1 - expected[step - 1] for step in range(1, 12)}


@pytest.mark.parametrize("steps_per_dispatch", [1, 3])
def test_a_stage_starts_at_its_step_even_within_a_dispatch(steps_per_dispatch):
    options = {"snapshots": [8], "steps_per_dispatch": steps_per_dispatch, "later": 4}
    (snapshot,), _ = descend(range(99), **options)
    targets = [0, 1, 2, 3, 8, 10, 12, 14]
    *_, expected = itertools.accumulate(targets, lambda w, t: (w + t) / 2, initial=0)
    assert snapshot.state.weights["params"] == expected


def test_a_non_finite_loss_names_its_step_before_the_next_snapshot():
    snapshots, logged = descend([0, 0, 0, 0, np.nan, 0], snapshots=[3, 6], steps_per_dispatch=3)
    assert next(snapshots).step == 3
    with pytest.raises(Diverged, match="loss is nan at step 5"):
        next(snapshots)
    assert list(logged) == [1, 2, 3, 4]


def test_weights_that_one_host_finds_not_finite_stop_every_host_by_a_signal():
    def step(state, resident, row):
        statistic = jnp.where(state.step < 4, 0.0, jnp.inf)
        variables = {"params": statistic}
        return state._replace(step=state.step + 1, variables=variables), {"loss": jnp.zeros(())}

    first = State.first(jax.random.key(0), {"params": jnp.zeros(())}, optax.identity(), False)
    options = {"last_step": 99, "steps_per_dispatch": 1, "wants_snapshot": lambda: True}
    saved = []
    with pytest.raises(Diverged, match=r"not finite after step 1?\d\."):
        for snapshot in run_steps({0: step}, first, (), itertools.repeat(np.zeros(4)), **options):
            saved.append(snapshot.step)
    assert saved and max(saved) <= 4


def test_a_signal_stops_the_loop_with_every_step_logged():
    handler = signal.getsignal(signal.SIGINT)
    with signals.deferred() as received_signal:
        signal.raise_signal(signal.SIGINT)
        snapshots, logged = descend(range(99), snapshots=[50], received_signal=received_signal)
        step, state, number = next(snapshots)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert (step, state.step, number, list(logged)) == (3, 3, signal.SIGINT, [1, 2, 3])
    assert signal.getsignal(signal.SIGINT) is handler
