"""The loop that keeps the devices busy, and stops only to validate and to save."""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array, PyTree

from hyperjax import parallel
from hyperjax.errors import UserError
from hyperjax.training.state import Metrics, State, Step

# The host reads results this many dispatches late, so the devices never wait for it.
_LAG = 2


class Diverged(UserError):
    """The loss or the weights are no longer finite."""

    def __init__(self, symptom: str, advice: str) -> None:
        super().__init__(
            f"training diverged: {symptom}. The last good checkpoint, if there is one, is kept. "
            + advice
        )


class Pause(NamedTuple):
    """The loop has caught up with the devices."""

    step: int
    state: State  # on the host, and finite
    signal: int  # one that some host received, or 0; the same on every host


def run_steps(
    stages: Mapping[int, Step],
    state: State,
    resident: PyTree,
    inputs: Iterator[PyTree],
    *,
    pauses: Iterable[int],
    steps_per_dispatch: int,
    on_metrics: Callable[[int, dict[str, float]], None],
    received_signal: Callable[[], int],
    advice: str = "",
) -> Iterator[Pause]:
    """Train from `state.step` to the last of `pauses`, yielding at each and after a signal.

    `stages` has the step function to use from step 0, and any others by their first step.
    `advice` ends the message if training diverges.
    """
    dispatches = {
        first: parallel.per_device(make_dispatch(function), donate=(0,))
        for first, function in stages.items()
    }
    step = int(state.step)
    state, resident = parallel.replicate((state, resident))
    on_devices = functools.lru_cache(4)(lambda number: parallel.replicate(np.int32(number)))
    in_flight: collections.deque = collections.deque()

    def read_all_but(count: int) -> int:
        signal = 0
        while len(in_flight) > count:
            steps, results = in_flight.popleft()
            metrics, shared_signal = parallel.unreplicate(results)
            signal = max(signal, int(shared_signal))
            for offset, number in enumerate(steps):
                if not math.isfinite(loss := metrics["loss"][offset]):
                    raise Diverged(f"the loss is {loss} at step {number}", advice)
                on_metrics(number, {k: float(v[offset]) for k, v in metrics.items()})
        return signal

    for pause in pauses:
        while step < pause:
            dispatch = dispatches[max(first for first in stages if first <= step)]
            last = min([pause, *(first for first in stages if first > step)])
            count = min(steps_per_dispatch, last - step)
            rows = [parallel.shard(row) for row in itertools.islice(inputs, count)]
            rows += rows[-1:] * (steps_per_dispatch - count)
            stacked = jax.tree.map(lambda *row: np.stack(row, axis=1), *rows)
            limits = on_devices(last), on_devices(received_signal())
            state, *results = dispatch(state, resident, parallel.put(stacked), *limits)
            in_flight.append((range(step + 1, step + count + 1), results))
            step += count
            signal = read_all_but(_LAG)
            if signal or step == pause:
                signal = max(signal, read_all_but(0))
                on_host = parallel.unreplicate(state)
                if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(on_host)):
                    raise Diverged(f"the weights are not finite after step {step}", advice)
                yield Pause(step, on_host, signal)


def make_dispatch(step: Step) -> Callable[..., tuple[State, Metrics, Array]]:
    """Take a step for each leading row of the inputs, and share any host's stop signal.

    Steps past `last` are discarded, so that a short dispatch needs no program of its own.
    """

    def dispatch(
        state: State, resident: PyTree, inputs: PyTree, last: Array, signal: Array
    ) -> tuple[State, Metrics, Array]:
        def advance(state: State, row: PyTree) -> tuple[State, Metrics]:
            new, metrics = step(state, resident, row)
            return optax.tree.where(state.step < last, new, state), metrics

        if len(jax.tree.leaves(inputs)[0]) > 1:
            state, metrics = jax.lax.scan(advance, state, inputs)
        else:  # On a CPU, convolutions inside a loop are many times slower.
            state, metrics = step(state, resident, jax.tree.map(lambda x: x[0], inputs))
            metrics = jax.tree.map(lambda x: x[None], metrics)
        return state, metrics, jax.lax.pmax(signal, parallel.AXIS)

    return dispatch
