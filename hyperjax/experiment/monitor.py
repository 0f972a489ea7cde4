"""What a user sees of training: the progress bar and the logs. Only the leader writes."""

import math

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from hyperjax import console, parallel
from hyperjax.experiment import optimizer
from hyperjax.experiment.run.inference import Method, on_pixels
from hyperjax.experiment.run.run import Run
from hyperjax.experiment.starting.plan import Plan
from hyperjax.training.logs import Logs
from hyperjax.training.loop import Probe
from hyperjax.training.state import State

_TRACKED_IMAGES = 6
_TRACKED_STEPS = 40


class Monitor:
    def __init__(self, run: Run, plan: Plan) -> None:
        split, total = plan.dataset.train, plan.steps
        rate = optimizer.learning_rate(run.config, total, run.config.train.learning_rate)
        self._images_per_step = plan.task.images_per_step
        self._config, self._first, self._total = run.config, run.step, total
        self._rates = np.broadcast_to(jax.jit(rate)(np.arange(total)), total)
        self._logs = Logs(run.workdir, keep_until=run.step or -1) if parallel.is_leader() else None
        labels, firsts = np.unique(split.labels, return_index=True)
        count = min(_TRACKED_IMAGES, len(run.class_names))
        self._labels, images = labels[:count].tolist(), split.images[firsts[:count]]
        inputs = run.frozen.features(images) if run.frozen else images
        embed = Partial(_embed, Partial(Method(run.network, "__call__")), inputs)
        self.probe = Probe(_tracked_steps(run, total), embed, self._log_embeddings)
        self._status = {"loss": "?", "images/s": "?"}
        console.say(_describe(run))
        console.say(optimizer.describe(plan.groups))
        self._bar = console.progress_bar(
            "train", total=total, initial=run.step, unit="step", mininterval=1
        )

    def log_step(self, step: int, metrics: dict[str, float]) -> None:
        self._status["loss"] = f"{metrics['loss']:.4f}"
        pace = self._bar.format_dict
        if steps_per_second := pace.get("rate") or (step - self._first) / (
            pace["elapsed"] or math.inf
        ):
            images_per_second = steps_per_second * self._images_per_step
            self._status["images/s"] = f"{images_per_second:.0f}"
        self._bar.set_postfix(self._status, refresh=False)
        self._bar.update()
        if self._logs and (step in (1, self._total) or step % self._config.train.log_every == 0):
            self._logs.scalars(step, metrics | {"learning_rate": float(self._rates[step - 1])})

    def log_validation(self, step: int, scores: dict[str, float]) -> None:
        self._status["validation"] = f"{next(iter(scores.values())):.2%}"
        if self._logs:
            self._logs.scalars(step, {f"validation_{name}": x for name, x in scores.items()})

    def _log_embeddings(self, step: int, embeddings: np.ndarray) -> None:
        if self._logs:
            rounded = embeddings.astype(float).round(6).tolist()
            self._logs.paths(step, {"labels": self._labels, "embeddings": rounded})

    def flush(self) -> None:
        if self._logs:
            self._logs.flush()

    def close(self) -> None:
        self._bar.close()
        if self._logs:
            self._logs.close()


def _tracked_steps(run: Run, total: int) -> set[int]:
    """When to log where a few training images are embedded: often at first, as they move most."""
    fractions = np.linspace(0, 1, _TRACKED_STEPS + 1) ** 2
    # Multiples of ten cut no dispatch short.
    steps = {min(math.ceil(each * total / 10) * 10, total) for each in fractions}
    # Running statistics are unknown before the first batch, and so are the embeddings.
    statistics = run.variables.get("batch_stats", {}).get("statistics")
    return steps if statistics is None or statistics["scale"].any() else steps - {0}


def _embed(forward: Partial, inputs: Array, state: State) -> Array:
    return on_pixels(Partial(forward, state.weights), inputs).embeddings


def _describe(run: Run) -> str:
    model, network = run.config.model, run.network
    parameters = sum(leaf.size for leaf in jax.tree.leaves(run.variables["params"]))
    clipping = "no clipping" if network.clip_radius is None else f"r = {network.clip_radius:.3g}"
    curvature = "" if network.c is None else f", c = {network.c:.3g}"
    start = f"Resuming from step {run.step}" if run.step else "Starting"
    return (
        f"{start} in {run.workdir}\n"
        f"{model.backbone} with a {model.head} head ({clipping}{curvature}): "
        f"{parameters:,} parameters, {len(run.class_names)} classes, "
        f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    )
