"""Accuracy under the paper's attacks, and under stronger ones."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from hyperjax.errors import UserError
from hyperjax.evaluation import CIFAR_BUDGET, MNIST_BUDGET, Budget, evaluate_attacks
from hyperjax.experiment.evaluators.context import Context
from hyperjax.experiment.evaluators.evaluator import Evaluator, Result, list_option, option
from hyperjax.report.canvas import Axes, Figure, Plot, legend, plot
from hyperjax.report.curves import Samples, draw_lines, legend_below
from hyperjax.report.sheets import Cell, Sheet, Values

ATTACK_NAMES = {
    "worst_case": "Worst case",
    "fgsm": "FGSM",
    "pgd": "PGD",
    "after_margin": "Worst of gradient attacks",
}
DRAWN_ATTACKS = ("fgsm", "pgd", "worst_case")


def _number_or_all(text: str) -> int | None:
    if not (text == "all" or text.isdecimal()):
        raise ValueError("a number or 'all'")
    return None if text == "all" else int(text)


def _fraction(text: str) -> float:
    try:
        return float(Fraction(text))
    except (ValueError, ZeroDivisionError, OverflowError):
        raise ValueError("numbers such as 0.1 or 8/255") from None


@dataclasses.dataclass(frozen=True)
class Attacks(Evaluator):
    attack_images: int | None = option("Test images to attack, or all.", 1000, _number_or_all)
    epsilons: Sequence[float] | None = list_option(
        "Sizes of attack, such as 0.1 or 8/255. By default the paper's.", None, _fraction
    )
    pgd_steps: int | None = option(
        "Steps of the paper's PGD. By default 40 for greyscale images and 7 for colour."
    )
    margin_steps: int | None = option("Steps of margin-loss PGD. By default 20.")
    restarts: int | None = option("Starts of margin-loss PGD. By default 3.")
    square_queries: int | None = option("Queries of the gradient-free attack. By default 500.")

    def __post_init__(self) -> None:
        if self.attack_images is not None and self.attack_images < 1:
            raise UserError(f"attack_images must be 1 or more, not {self.attack_images}.")

    def applies(self, context: Context) -> bool:
        return context.has_logits and not context.run.preprocessing.takes_features

    def budget(self, context: Context) -> Budget:
        """The paper's MNIST settings for greyscale images, and its CIFAR ones for colour."""
        paper = MNIST_BUDGET if context.run.preprocessing.shape[-1] == 1 else CIFAR_BUDGET
        given = {"epsilons": self.epsilons, "steps": self.pgd_steps, "restarts": self.restarts}
        given |= {"margin_steps": self.margin_steps, "queries": self.square_queries}
        changes: dict[str, Any] = {name: x for name, x in given.items() if x is not None}
        return dataclasses.replace(paper, **changes)

    def depends_on(self, context: Context) -> dict[str, Any]:
        count = len(context.test.labels[: self.attack_images])
        return {"seed": context.seed, "count": count, **dataclasses.asdict(self.budget(context))}

    def measure(self, context: Context) -> Result:
        test = context.test
        values = evaluate_attacks(
            Partial(logits_of, context.run.forward),
            test.images,
            test.labels,
            self.budget(context),
            indices=np.sort(context.sample(len(test.labels), self.attack_images)),
            seed=context.seed,
        )
        return Result(values, {"attacks": attack_curves(values)})

    def sheet(self, values: Values) -> Sheet:
        columns = ["Clean", *(f"ε = {epsilon_label(epsilon)}" for epsilon in values["epsilons"])]
        rows: dict = {
            (name,): dict(zip(columns, map(Cell, [values["clean"], *values[key]]), strict=True))
            for key, name in ATTACK_NAMES.items()
        }
        note = (
            "On {count:,} test images. FGSM and PGD ({steps} steps of ε/4) are the paper's "
            "protocol. The worst of the gradient attacks adds margin-loss PGD ({restarts} × "
            "{margin_steps} steps), and the worst case adds the gradient-free Square attack "
            "({queries:,} queries)."
        )
        return Sheet("Accuracy under attack (%)", ("Attack",), rows, note.format(**values))

    def compare(self, groups: Mapping[str, Sequence[Result]]) -> dict[str, Plot]:
        values = {name: [result.values for result in results] for name, results in groups.items()}
        return {"attacks": attack_comparison(values)}


def logits_of(forward: Callable, images: jax.Array) -> jax.Array:
    return forward(images).logits


def epsilon_label(epsilon: float) -> str:
    """ε as papers write it: a fraction of a pixel's range, or grey levels when it is small.

    >>> epsilon_label(0.2), epsilon_label(0.8 / 255)
    ('0.2', '0.8/255')
    """
    return min(f"{epsilon:.6g}", f"{epsilon * 255:.6g}/255", key=len)


@plot(6, 3.2)
def attack_curves(figure: Figure, values: Values) -> str:
    axes = figure.subplots()
    lines = draw_lines(
        axes, {ATTACK_NAMES[key]: _under_attack([values], key) for key in DRAWN_ATTACKS}
    )
    _label_epsilons(axes, [values])
    axes.set_ylabel("Accuracy (%)")
    legend(figure, lines, "right center")
    return f"Accuracy on {values['count']:,} test images against the size of the attack."


@plot(8, 3.2)
def attack_comparison(figure: Figure, groups: Mapping[str, Sequence[Values]]) -> str:
    panels = figure.subplots(1, 3, sharey=True)
    for axes, key in zip(panels, DRAWN_ATTACKS, strict=True):
        lines = draw_lines(axes, {name: _under_attack(runs, key) for name, runs in groups.items()})
        _label_epsilons(axes, [run for runs in groups.values() for run in runs])
        axes.set_title(ATTACK_NAMES[key])
    panels[0].set_ylabel("Accuracy (%)")
    legend_below(figure, lines)
    return "Accuracy against the size of the attack. Bars are the standard deviation over runs."


def _under_attack(runs: Sequence[Values], attack: str) -> Samples:
    samples: dict[float, list[float]] = {}
    for run in runs:
        for epsilon, accuracy in zip(
            [0, *run["epsilons"]], [run["clean"], *run[attack]], strict=True
        ):
            samples.setdefault(epsilon, []).append(accuracy)
    return samples


def _label_epsilons(axes: Axes, runs: Sequence[Values]) -> None:
    epsilons = sorted({0, *(epsilon for run in runs for epsilon in run["epsilons"])})
    in_levels = any("/" in epsilon_label(epsilon) for epsilon in epsilons)
    axes.set_xticks(epsilons, [f"{e * (255 if in_levels else 1):.3g}" for e in epsilons])
    axes.set(xlabel="ε × 255" if in_levels else "ε", ylim=(-3, 103))
