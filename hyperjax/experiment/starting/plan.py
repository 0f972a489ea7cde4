"""A run that is ready to start or to resume: its data, its network and its training step."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
from etils import epath
from jaxtyping import Bool

from hyperjax import data, parallel, pytrees
from hyperjax.data.splitting import is_among
from hyperjax.experiment.optimizer import Group
from hyperjax.experiment.run.frozen_backbone import FrozenBackbone, split_off
from hyperjax.experiment.run.network import initial_variables
from hyperjax.experiment.run.run import Run
from hyperjax.experiment.task import Task
from hyperjax.experiment.workdir.manifest import Manifest
from hyperjax.experiment.workdir.record import Record
from hyperjax.models import Network
from hyperjax.training.state import State, Step, Variables


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """All that training needs. Making it writes nothing.

    Attributes:
        task: It holds the loss, the optimiser, and the network in the precision of training.
        network: The network in float32, for evaluation.
        shapes: The shapes of the network's variables.
        given: By dotted name, the initial variables that are not random.
        to_estimate: Which of "statistics" and "curvature" are yet to be measured on the features.
    """

    workdir: epath.Path
    record: Record
    dataset: data.Dataset
    manifest: Manifest
    feed: data.Feed
    task: Task
    network: Network
    shapes: Variables
    groups: dict[str, Group]
    given: dict[str, np.ndarray]
    to_estimate: set[str]
    description: str

    @property
    def steps(self) -> int:
        return self.task.total_steps(self.task.training_images)

    def steps_per_dispatch(self, feed: data.Feed) -> int:
        """One on a CPU, and for streamed batches, which would have to be copied to be stacked."""
        train, is_stacked = self.record.config.train, parallel.on_accelerator() and not feed.streams
        wanted = train.steps_per_dispatch or (10 if is_stacked else 1)
        # A dispatch ends at each checkpoint and validation, so a longer one would only waste steps.
        return min(wanted, train.checkpoint_every or wanted, train.validate_every)

    @property
    def image_scales(self) -> dict[int, float]:
        """The fraction of their side that training images have, by the step at which it begins."""
        growth = self.record.config.train.growth
        firsts = [0, *(round(until * self.steps) for until, _ in growth)]
        return dict(zip(firsts, [*(scale for _, scale in growth), 1.0], strict=True))

    @property
    def held_out(self) -> Bool[np.ndarray, " n"]:
        """Which validation images no weights were ever trained on."""
        split = self.dataset.validation
        return ~is_among(split, self.manifest.seen.trained) if split else np.zeros(0, bool)

    def stages(
        self, frozen: FrozenBackbone | None = None, may_stop: Callable[[], None] = lambda: None
    ) -> tuple[data.Feed, dict[int, Step]]:
        """The feed, and the training step for each size of image by the step at which it begins."""
        task, augmentation = self.task, self.task.augmentation
        feeds = {first: self.feed.scaled(scale) for first, scale in self.image_scales.items()}
        if frozen and augmentation.only_flips and len(feeds) == 1:
            feeds = {
                0: task.feed(frozen.as_features(self.dataset.train, augmentation.flip, may_stop))
            }
        elif frozen:
            feeds = {first: frozen.within(feed, task.network) for first, feed in feeds.items()}
        return feeds[0], {first: task.step_on(feed) for first, feed in feeds.items()}

    def first_variables(self) -> Variables:
        @jax.jit
        def draw(seed: int) -> dict[str, jax.Array]:
            key, shape = jax.random.split(jax.random.key(seed))[0], self.record.preprocessing.shape
            flat = pytrees.flatten(initial_variables(self.network, shape, key))
            return {name: leaf for name, leaf in flat.items() if name not in self.given}

        is_whole = pytrees.flatten(self.shapes).keys() <= self.given.keys()
        random = {} if is_whole else jax.device_get(draw(self.record.config.seed))
        return pytrees.unflatten(random | self.given, self.shapes)

    def first_state(self, variables: Variables) -> State:
        return jax.device_get(jax.jit(self._state)(self.record.config.seed, variables))

    def state_shapes(self) -> State:
        return jax.eval_shape(self._state, 0, self.shapes)

    def _state(self, seed: int, variables: Variables) -> State:
        config, key = self.record.config, jax.random.split(jax.random.key(seed))[1]
        trained = split_off(variables)[1] if config.model.freeze_backbone else variables
        return State.first(key, trained, self.task.optimizer, config.train.average_decay > 0)

    def run(self, variables: Variables, step: int = 0) -> Run:
        frozen = FrozenBackbone.of(self.record, self.network, variables)
        return Run(self.workdir, self.record, self.task, self.network, variables, step, frozen)
