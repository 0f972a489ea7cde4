"""Accuracy under attack, for any function from images in [0, 1] to logits.

Every pair of image and ε is one row of a common pool, so one compiled step serves all ε, and a
row leaves the pool soon after the model misclassifies it.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Bool, Float, Int

from hyperjax import console, parallel
from hyperjax.errors import UserError
from hyperjax.evaluation.accuracy import check_predictions
from hyperjax.evaluation.attacks import FGSM, PGD, Attack, MarginPGD, Model, Square, Trial

# The most pixels in one device's batch, whose activations must fit in memory for the gradient.
BATCH_PIXELS = 2**21
# The size of a pool. Images are attacked in blocks, so that memory does not grow with their number.
POOL_PIXELS = 2**27

# For each image and ε, whether the model has classified every attempt so far correctly.
Standing = Bool[np.ndarray, "images epsilons"]


@dataclasses.dataclass(frozen=True)
class Budget:
    """How hard to attack. `steps` is for the paper's PGD; the later fields, for the worst case."""

    epsilons: Sequence[float]
    steps: int = 40
    margin_steps: int = 20
    restarts: int = 3
    queries: int = 500

    def __post_init__(self) -> None:
        epsilons = tuple(sorted(set(map(float, self.epsilons))))
        if not epsilons or not all(0 < epsilon <= 1 for epsilon in epsilons):
            raise UserError(
                f"Each ε must be above 0 and at most 1, the range of a pixel, not {epsilons}. "
                "Write 8 grey levels as 8/255."
            )
        object.__setattr__(self, "epsilons", epsilons)
        for name in ("steps", "margin_steps", "restarts", "queries"):
            if not 1 <= getattr(self, name) <= 1_000_000:
                raise UserError(
                    f"An attack's {name} must be 1 or more, and at most 1,000,000, not "
                    f"{getattr(self, name)}."
                )


MNIST_BUDGET = Budget((0.05, 0.1, 0.15, 0.2, 0.3), steps=40)
CIFAR_BUDGET = Budget((0.8 / 255, 1.6 / 255, 3.2 / 255), steps=7)


def evaluate_attacks(
    model: Model,
    images: Any,
    labels: Int[np.ndarray, " n"],
    budget: Budget,
    *,
    indices: Int[np.ndarray, " m"] | None = None,
    seed: int = 0,
    batch_size: int | None = None,
) -> dict[str, Any]:
    """The accuracy at each ε under the paper's attacks, and in the worst case for each image.

    `fgsm` and `pgd` each stand alone. `after_margin` counts the images that survive both, and
    margin-loss PGD too, at their ε and every smaller one. `worst_case` adds the Square attack.

    `images` are NHWC, uint8 or floats in [0, 1]; `indices` picks some of them. Pass `model` as a
    `jax.tree_util.Partial` to keep its weights out of the compiled programs.
    """
    attacker = Attacker(model, budget.epsilons, seed=seed, batch_size=batch_size)
    indices = np.arange(len(labels)) if indices is None else indices
    if len(images) != len(labels) or not len(indices):
        raise UserError(f"There are {len(images)} images to attack and {len(labels)} labels.")
    pixels = len(indices) * len(budget.epsilons) * np.prod(images.shape[1:])
    blocks = np.array_split(indices, min(len(indices), 1 + pixels // POOL_PIXELS))

    outcomes = [
        _attack_in_turn(
            attacker, attacker.aim(images[rows], np.asarray(labels)[rows], rows), budget
        )
        for rows in blocks
    ]
    accuracies = jax.tree.map(lambda *arrays: np.concatenate(arrays).mean(0).tolist(), *outcomes)
    return {"count": len(indices), **dataclasses.asdict(budget), **accuracies}


def _attack_in_turn(
    attacker: "Attacker", targets: "Targets", budget: Budget
) -> dict[str, Standing]:
    fgsm = attacker.survivors(FGSM, targets)
    pgd = attacker.survivors(PGD(budget.steps), targets)
    standing = _nested(fgsm & pgd)
    for restart in range(budget.restarts):
        margin = MarginPGD(budget.margin_steps)
        standing = _nested(attacker.survivors(margin, targets, standing, restart))
    worst = _nested(attacker.survivors(Square(budget.queries), targets, standing))
    outcome = {"fgsm": fgsm, "pgd": pgd, "after_margin": standing, "worst_case": worst}
    return {"clean": targets.correct, **outcome}


@dataclasses.dataclass(frozen=True)
class Targets:
    """Clean images with their labels, their indices in the data set and the model's logits."""

    images: Float[np.ndarray, "n h w c"]
    labels: Int[np.ndarray, " n"]
    indices: Int[np.ndarray, " n"]
    logits: Float[np.ndarray, "n classes"]

    @property
    def correct(self) -> Bool[np.ndarray, " n"]:
        return self.logits.argmax(-1) == self.labels

    def rivals(self, restart: int) -> Bool[np.ndarray, "n classes"]:
        """The classes that an attack aims for.

        Restart k takes the k-th likeliest wrong class. Restart 0, and any restart after the wrong
        classes have run out, takes all of them.
        """
        classes = np.arange(self.logits.shape[1])
        wrong = classes != self.labels[:, None]
        if not 0 < restart < len(classes):
            return wrong
        likeliest = np.argsort(np.where(wrong, -self.logits, np.inf), kind="stable")
        return classes == likeliest[:, restart - 1, None]


def attacked_per_device(height: int, width: int) -> int:
    """How many images of this size one device attacks in a batch."""
    # A CPU gains little from a larger batch, and wastes more time on padding as the pool shrinks.
    most = 256 if parallel.on_accelerator() else 64
    return int(np.clip(BATCH_PIXELS // (height * width), 1, most))


class Attacker:
    """Runs attacks on one model on every device."""

    def __init__(
        self,
        model: Model,
        epsilons: Sequence[float],
        *,
        seed: int = 0,
        batch_size: int | None = None,
    ) -> None:
        self._model = parallel.as_partial(model)
        self._logits = parallel.compile_with(self._model)
        self._epsilons = np.asarray(epsilons, np.float32)
        self._seed = seed
        self._batch_size = batch_size

    def _batch_size_for(self, images: np.ndarray) -> int:
        per_device = attacked_per_device(*images.shape[1:3])
        pool = len(images) * len(self._epsilons)
        return self._batch_size or min(per_device * jax.device_count(), pool)

    def aim(
        self, images: np.ndarray, labels: np.ndarray, indices: np.ndarray | None = None
    ) -> Targets:
        """Classify the clean images. `indices`, their places in the data set, seed their noise."""
        images = np.asarray(images)
        pixels = images.astype(np.float32) / (255 if images.dtype == np.uint8 else 1)
        if images.ndim != 4 or not (pixels.min() >= 0 and pixels.max() <= 1):
            raise UserError(
                "Attacks need NHWC images, uint8 or floats in [0, 1], with any normalisation "
                f"inside the model. These are {images.dtype} of shape {images.shape}, from "
                f"{images.min()} to {images.max()}."
            )
        logits = parallel.map_batches(self._logits, pixels, self._batch_size_for(pixels))
        check_predictions(logits, labels)
        indices = np.arange(len(labels)) if indices is None else indices
        return Targets(pixels, labels.astype(np.int32), indices, logits)

    def survivors(
        self, attack: Attack, targets: Targets, standing: Standing | None = None, restart: int = 0
    ) -> Standing:
        """For each image and ε, whether every image that `attack` tried was classified rightly.

        Only those still `standing` are attacked; by default, those classified rightly when clean.
        """
        if standing is None:
            standing = targets.correct[:, None].repeat(len(self._epsilons), 1)
        image, epsilon = np.nonzero(standing)
        trial = self._trial(targets, image, epsilon, restart)
        start = parallel.compile_with(Partial(_start, attack))
        step = parallel.compile_with(Partial(type(attack).step, attack, self._model))
        batch_size = self._batch_size_for(targets.images)
        steps_per_round = max(4, attack.queries // 25)
        name = "FGSM" if attack == FGSM else type(attack).__name__
        with console.progress_bar(name, total=attack.queries, unit="step", leave=False) as bar:
            for done in range(0, attack.queries, steps_per_round):
                if not len(image):
                    break
                steps = min(steps_per_round, attack.queries - done)
                moves = ([] if done else [start]) + [step] * steps
                trial = self._round(trial, moves, batch_size)
                keep = ~trial.broken
                trial, image, epsilon = _take((trial, image, epsilon), keep)
                bar.set_postfix(standing=len(image), refresh=False)
                bar.update(steps)
        result = np.zeros_like(standing)
        result[image, epsilon] = True
        return result

    def _trial(self, targets: Targets, image: np.ndarray, epsilon: np.ndarray, restart: int) -> Any:
        word = np.random.SeedSequence([self._seed, restart]).generate_state(1)
        keys = np.stack(np.broadcast_arrays(word, targets.indices[image]), -1)
        clean = targets.images[image]
        fields: dict[str, Any] = {
            "clean": clean,
            "labels": targets.labels[image],
            "epsilon": self._epsilons[epsilon].reshape(-1, 1, 1, 1),
            "keys": keys.astype(np.uint32),
            "rivals": targets.rivals(restart)[image],
            "adversarial": clean,
            "best_margin": np.full(len(image), -np.inf, np.float32),
            "step": np.zeros(len(image), np.int32),
            "broken": np.zeros(len(image), bool),
        }
        return Trial(**fields)

    def _round(
        self, trial: Trial, stages: Sequence[Callable[[Trial], Trial]], batch_size: int
    ) -> Any:
        def run(batch: Trial) -> Trial:
            batch = parallel.put(batch)
            # This loop stays in Python: on a CPU, XLA runs convolutions in a compiled loop slowly.
            for stage in stages:
                batch = stage(batch)
            return batch

        # A pool smaller than the batch is padded. Otherwise each new size would compile again.
        count = len(trial.labels)
        rows = np.arange(max(count, batch_size)) % count
        return _take(parallel.map_batches(run, _take(trial, rows), batch_size), slice(count))


def _start(attack: Attack, trial: Trial) -> Trial:
    return trial._replace(adversarial=attack.start(trial))


def _nested(standing: Standing) -> Standing:
    """Count an image that is broken at one ε as broken at every larger ε too."""
    return np.logical_and.accumulate(standing, axis=1)


def _take(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda x: x[rows], tree)
