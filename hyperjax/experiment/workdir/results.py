"""A finished run's `results.json`, and what it says in words."""

import json
from typing import Any

from etils import epath

from hyperjax.errors import UserError

ABOUT_SCORES: tuple[str, ...] = ("count", "interval", "accuracy_low", "accuracy_high")
ABOUT_SCORES += ("majority_accuracy", "overlap", "subject_overlap")


def read_results(workdir: epath.Path) -> dict[str, Any] | None:
    """What a finished run scored, or None if it has not finished."""
    if not (path := workdir / "results.json").exists():
        return None
    try:
        results = json.loads(path.read_text())
        scores = scores_in(results).values()
        is_whole = results["steps"] > 0 and (scores or results["trained_on_all"])
        if not (is_whole and all(0 <= score <= 1 for score in scores)):
            raise ValueError("its steps or scores cannot be right")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is damaged ({error}). Delete it, and the run's train command writes it again."
        ) from error
    return results


def scores_in(results: dict[str, Any]) -> dict[str, float]:
    """The task's scores among a run's results, such as "test_accuracy"."""
    return {
        key: value
        for key, value in results.items()
        if key.startswith(("test_", "validation_")) and key.split("_", 1)[1] not in ABOUT_SCORES
    }


def failure_to_learn(results: dict[str, Any]) -> str | None:
    """A sentence for a run whose score does not show that it beats a constant answer."""
    split = "test" if "test_accuracy" in results else "validation"
    if (majority := results.get(f"{split}_majority_accuracy")) is None:
        return None
    accuracy, count = results[f"{split}_accuracy"], results[f"{split}_count"]
    if interval := results.get(f"{split}_interval"):
        is_better = accuracy - interval > majority
    else:  # The chance of so many right answers, at the majority's accuracy, is under 5%.
        from scipy.special import bdtrc

        is_better = bdtrc(round(accuracy * count) - 1, count, majority) < 0.05
    if is_better:
        return None
    comparison = "no better than" if accuracy <= majority else "within chance of"
    return (
        f"This run has not been shown to learn: its {split} accuracy of {accuracy:.2%} is "
        f"{comparison} the {majority:.2%} of always answering the commonest class."
    )


def caveats(results: dict[str, Any]) -> list[str]:
    """What a reader of any result of this run must know."""
    found = [failure] if (failure := failure_to_learn(results)) else []
    if results.get("trained_on_all"):
        found.append(
            "This run was trained on all of its images, so it has no test score of its own."
        )
    if count := results.get("test_subject_overlap"):
        found.append(
            f"Its score may flatter: {count:,} test images show a subject of its training."
        )
    return found


def outcome(results: dict[str, Any], unit: str, workdir: epath.Path) -> str:
    """The last words of a run. `unit` is what its task counts."""
    sentences = [_main_score(results, unit)] if scores_in(results) else []
    if (accuracy := results.get("cross_validation_accuracy")) is not None:
        sentences.append(f"Cross-validation over the training images gives {accuracy:.2%}.")
    return "\n".join([" ".join([*sentences, f"The run is in {workdir}"]), *caveats(results)])


def _main_score(results: dict[str, Any], unit: str) -> str:
    key, value = next(iter(scores_in(results).items()))
    split, text = key.split("_")[0], f"{key.replace('_', ' ').capitalize()} {value:.2%}"
    text += f" on {results[f'{split}_count']:,} {unit}"
    if (radius := results.get(f"{split}_interval")) is not None:
        text += f", with a 95% interval of ±{radius:.2%}"
    elif f"{key}_low" in results:
        text += (
            f", with a 95% interval of {results[f'{key}_low']:.1%} to {results[f'{key}_high']:.1%}"
        )
    if overlap := results.get("test_overlap"):
        text += f" (the training images include {overlap:,} of the test images)"
    # The two accuracies differ by half a point only if the classes are uneven.
    if abs((balanced := results.get(f"{split}_balanced_accuracy", value)) - value) >= 0.005:
        text += f". Balanced accuracy, the mean over the uneven classes, is {balanced:.2%}"
    return f"{text}."
