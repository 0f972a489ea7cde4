"""L∞ attacks on images in [0, 1]. Each is a start and a step, both pure functions of a batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

Pixels = Float[Array, "n h w c"]
Logits = Float[Array, "n classes"]
Model = Callable[[Pixels], Logits]


class Trial(NamedTuple):
    """A batch of images under attack, each at its own ε."""

    clean: Pixels
    labels: Int[Array, " n"]
    epsilon: Float[Array, "n 1 1 1"]
    keys: UInt32[Array, "n 2"]  # random keys: a hash of (seed, restart), and the image's index
    rivals: Bool[Array, "n classes"]  # the wrong classes that a margin is measured against
    adversarial: Pixels
    best_margin: Float[Array, " n"]
    step: Int[Array, " n"]
    broken: Bool[Array, " n"]


class Attack(Protocol):
    """Each `step` queries the model once for each row. The first queries the result of `start`.

    An attack is a pytree, so all settings of one kind, such as FGSM and PGD, share a compilation.
    """

    @property
    def queries(self) -> int: ...

    def start(self, trial: Trial) -> Pixels: ...

    def step(self, model: Model, trial: Trial) -> Trial: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PGD:
    """Signed ascent of the cross-entropy from a random start (Madry et al., 2018).

    `step_size` is a fraction of ε.
    """

    steps: int = 40
    step_size: float = 0.25
    random_start: bool = True

    @property
    def queries(self) -> int:
        return self.steps + 1

    def start(self, trial: Trial) -> Pixels:
        noise = 2 * _uniform(trial, trial.clean.shape[1:]) - 1
        return _project(trial, trial.clean + self.random_start * trial.epsilon * noise)

    def step(self, model: Model, trial: Trial) -> Trial:
        def total_loss(images: Pixels) -> tuple[Array, Logits]:
            logits = model(images)
            return self.loss(logits, trial).sum(), logits

        gradient, logits = jax.grad(total_loss, has_aux=True)(trial.adversarial)
        move = self.stride(trial) * jnp.sign(jnp.nan_to_num(gradient))
        return _advance(trial, logits, _project(trial, trial.adversarial + move))

    def loss(self, logits: Logits, trial: Trial) -> Float[Array, " n"]:
        return -_of_label(jax.nn.log_softmax(logits), trial)

    def stride(self, trial: Trial) -> Float[Array, "n 1 1 1"]:
        return self.step_size * trial.epsilon


# Goodfellow et al. (2015): one step of the whole ε, from the clean image.
FGSM = PGD(steps=1, step_size=1.0, random_start=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MarginPGD(PGD):
    """PGD on the margin, the best rival's logit minus the true one, with a step that decays to 0.

    A difference of logits does not saturate, and the sign of its gradient ignores their scale.
    """

    step_size: float = 1.0

    def loss(self, logits: Logits, trial: Trial) -> Float[Array, " n"]:
        return _margin(logits, trial)

    def stride(self, trial: Trial) -> Float[Array, "n 1 1 1"]:
        return super().stride(trial) * _per_image(1 - trial.step / self.steps)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Square:
    """Random search over squares of ±ε, which needs no gradient (Andriushchenko et al., 2020)."""

    queries: int = 500

    def start(self, trial: Trial) -> Pixels:
        stripes = _uniform(trial, (1, *trial.clean.shape[2:]))
        return _corner(trial, stripes < 0.5)

    def step(self, model: Model, trial: Trial) -> Trial:
        inside, up = self._draw_square(trial)
        # A square that is already in place would waste the query, so try its opposite.
        in_place = jnp.all(~inside | (_corner(trial, up) == trial.adversarial), axis=(1, 2, 3))
        changed = inside & _per_image(trial.step > 0)
        proposal = jnp.where(changed, _corner(trial, up ^ _per_image(in_place)), trial.adversarial)
        logits = model(proposal)
        margin = _margin(logits, trial)
        kept = jnp.where(_per_image(margin > trial.best_margin), proposal, trial.adversarial)
        return _advance(trial, logits, kept)._replace(
            best_margin=jnp.maximum(margin, trial.best_margin)
        )

    def _draw_square(self, trial: Trial) -> tuple[Bool[Array, "n h w 1"], Bool[Array, "n 1 1 c"]]:
        _, height, width, channels = trial.clean.shape
        # The authors' schedule: a square covers 80% of the image at first, and its area halves at
        # each of these fractions of the queries.
        milestones = jnp.array([0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8])
        area = 0.8 * 0.5 ** jnp.searchsorted(milestones, trial.step / self.queries)
        side = _per_image(jnp.round(jnp.sqrt(area * height * width))).clip(1, min(height, width))
        draws = _uniform(trial, (1, 1, 2 + channels))
        top = jnp.floor(draws[..., :1] * (height - side + 1))
        left = jnp.floor(draws[..., 1:2] * (width - side + 1))
        y = jnp.arange(height).reshape(1, -1, 1, 1) - top
        x = jnp.arange(width).reshape(1, 1, -1, 1) - left
        return (y >= 0) & (y < side) & (x >= 0) & (x < side), draws[..., 2:] < 0.5


def _uniform(trial: Trial, shape: tuple[int, ...]) -> Array:
    """Uniform noise that depends on each row's key and step, but not on its batch or device."""

    def draw(words: Array, step: Array) -> Array:
        key = jax.random.fold_in(jax.random.wrap_key_data(words, impl="threefry2x32"), step)
        return jax.random.uniform(key, shape, jnp.float32)

    return jax.vmap(draw)(trial.keys, trial.step)


def _advance(trial: Trial, logits: Logits, adversarial: Pixels) -> Trial:
    wrong = (logits.argmax(-1) != trial.labels) | jnp.isnan(logits).any(-1)
    return trial._replace(adversarial=adversarial, step=trial.step + 1, broken=trial.broken | wrong)


def _margin(logits: Logits, trial: Trial) -> Float[Array, " n"]:
    return jnp.where(trial.rivals, logits, -jnp.inf).max(-1) - _of_label(logits, trial)


def _of_label(values: Logits, trial: Trial) -> Float[Array, " n"]:
    return jnp.take_along_axis(values, trial.labels[:, None], -1)[:, 0]


def _project(trial: Trial, images: Pixels) -> Pixels:
    return images.clip(trial.clean - trial.epsilon, trial.clean + trial.epsilon).clip(0, 1)


def _corner(trial: Trial, up: Bool[Array, "n #h #w c"]) -> Pixels:
    return (trial.clean + jnp.where(up, trial.epsilon, -trial.epsilon)).clip(0, 1)


def _per_image(values: Array) -> Array:
    return values[:, None, None, None]
