"""The loop that keeps the devices busy. The host reads what they produce a little later."""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Container, Generator, Iterable, Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np
import optax
from jax.tree_util import Partial
from jaxtyping import Array, PyTree

from hyperjax import parallel
from hyperjax.errors import UserError
from hyperjax.training.state import Metrics, State, Step

# The devices have this many dispatches to work on while the host reads the one before them.
_LAG = 2


class Diverged(UserError):
    """The loss or the weights are no longer finite."""

    def __init__(self, symptom: str, advice: str) -> None:
        super().__init__(
            f"training diverged: {symptom}. The last good checkpoint, if there is one, is kept. "
            + advice
        )


class Snapshot(NamedTuple):
    """The state after a step. The devices have moved on, unless training ends here."""

    step: int
    state: State  # on the host, and finite
    signal: int  # one that some host received, or 0; the same on every host


class Probe(NamedTuple):
    """A small result that the devices compute from the state after each of `steps`."""

    steps: Container[int]
    compute: Partial
    on_result: Callable[[int, np.ndarray], None]


class _Results(NamedTuple):
    """What one dispatch sends to the host."""

    metrics: Metrics
    signal: Array
    probed: Array | None
    state: State | None


def run_steps(
    stages: Mapping[int, Step],
    state: State,
    resident: PyTree,
    inputs: Iterator[PyTree],
    *,
    last_step: int,
    steps_per_dispatch: int,
    snapshots: Container[int] = (),
    wants_snapshot: Callable[[], bool] = lambda: False,
    probe: Probe | None = None,
    on_metrics: Callable[[int, dict[str, float]], None] = lambda step, metrics: None,
    received_signal: Callable[[], int] = lambda: 0,
    advice: str = "",
) -> Generator[Snapshot, None, None]:
    """Train from `state.step` to `last_step`, or until a signal, and yield the final state.

    Args:
        stages: The step function to use from step 0, and any others by their first step.
        snapshots: Further steps after which to yield.
        wants_snapshot: Asked after each dispatch whether to yield there too. Hosts may differ.
        advice: It ends the message if training diverges.
    """
    first_state, step, signal, has_diverged = state, int(state.step), 0, False
    probed_steps = probe.steps if probe else ()
    state, resident, compute = parallel.replicate((state, resident, probe and probe.compute))
    on_devices = functools.lru_cache(4)(lambda number: parallel.replicate(np.int32(number)))
    programs = {
        first: parallel.per_device(make_dispatch(function), donate=(0,))
        for first, function in stages.items()
    }
    run_probe = parallel.call_per_device
    in_flight: collections.deque[tuple[range, _Results]] = collections.deque()

    def read_oldest() -> Iterator[Snapshot]:
        nonlocal signal, has_diverged
        steps, results = in_flight.popleft()
        metrics, shared_signal, probed, copy = parallel.fetch(results)
        for offset, number in enumerate(steps):
            if not math.isfinite(loss := metrics["loss"][offset]):
                raise Diverged(f"the loss is {loss} at step {number}", advice)
            on_metrics(number, {name: float(values[offset]) for name, values in metrics.items()})
        if probe and probed is not None:
            probe.on_result(steps[-1], probed)
        signal = signal or int(shared_signal)
        if copy is None:
            return
        if all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(copy)):
            yield Snapshot(steps[-1], copy, 0 if in_flight else signal)
        elif steps[-1] in snapshots or not in_flight:
            raise Diverged(f"the weights are not finite after step {steps[-1]}", advice)
        else:  # Only this host asked for the copy. A signal has them all stop, and look.
            has_diverged = True

    def compile_later_programs(arguments: tuple) -> None:
        """They compile beside the first program, so that none holds up a step."""
        nonlocal run_probe
        spare = parallel.replicate(first_state)  # `state` is about to be donated.
        for first in stages:
            if step < first < last_step:
                programs[first] = parallel.compile_ahead(programs[first], spare, *arguments)
        if probe:
            run_probe = parallel.compile_ahead(run_probe, compute, spare)

    if probe and step == 0 and 0 in probed_steps:
        probe.on_result(0, parallel.fetch(parallel.send(run_probe(compute, state))))
    while step < last_step and not signal:
        ahead = range(step + 1, min(step + steps_per_dispatch, last_step))
        ends = (n for n in ahead if n in stages or n in snapshots or n in probed_steps)
        end = next(ends, ahead.stop)
        rows = _stacked(itertools.islice(inputs, end - step), steps_per_dispatch)
        own_signal = received_signal() or int(has_diverged)
        arguments = resident, parallel.put(rows), on_devices(end), on_devices(own_signal)
        if not in_flight:  # This is the first dispatch.
            compile_later_programs(arguments)
        stage = max(first for first in stages if first <= step)
        state, metrics, shared_signal = programs[stage](state, *arguments)
        probed = run_probe(compute, state) if end in probed_steps else None
        if len(in_flight) == _LAG:
            yield from read_oldest()
        is_asked = all(results.state is None for _, results in in_flight) and wants_snapshot()
        is_kept = is_asked or signal or end == last_step or end in snapshots
        results = _Results(metrics, shared_signal, probed, state if is_kept else None)
        in_flight.append((range(step + 1, end + 1), parallel.send(results)))
        step = end
    while in_flight:
        yield from read_oldest()


def _stacked(rows: Iterable[PyTree], count: int) -> PyTree:
    """The inputs of `count` steps, sharded. The last row is repeated if there are fewer."""
    sharded = [parallel.shard(row) for row in rows]
    if count == 1:  # A streamed batch is large, and is not copied.
        return jax.tree.map(lambda x: x[:, None], sharded[0])
    sharded += sharded[-1:] * (count - len(sharded))
    return jax.tree.map(lambda *row: np.stack(row, axis=1), *sharded)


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
