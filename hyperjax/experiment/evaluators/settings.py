"""What to evaluate, and the evaluators that this comes to for a run."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

from hyperjax.data import Source
from hyperjax.errors import UserError
from hyperjax.experiment import registry
from hyperjax.experiment.evaluators.context import Context
from hyperjax.experiment.evaluators.evaluator import Evaluator
from hyperjax.experiment.task import shipped_tasks


class Settings:
    """`eval.py`'s flags, by the same names. The `options` are the fields of the evaluators."""

    def __init__(
        self,
        tasks: Sequence[str] | None = None,
        data: Source | None = None,
        seed: int = 0,
        *,
        trust_code: bool = False,
        **options: Any,
    ) -> None:
        if seed < 0:
            raise UserError(f"The seed must be 0 or more, not {seed}.")
        self.tasks = [tasks] if isinstance(tasks, str) else tasks
        self.data, self.seed, self.trust_code, self.options = data, seed, trust_code, options
        self._configure(shipped_evaluators())  # This refuses a wrong value before any work.

    def evaluators(self, context: Context) -> tuple[list[Evaluator], list[Evaluator]]:
        """The evaluators that can measure this run, and those of them that were asked for."""
        own = {name: _find(name) for name in self.tasks or () if ":" in name}
        kinds = dict.fromkeys(
            [*context.run.task.evaluators, *map(_find, registry.EVALUATORS), *own.values()]
        )
        known = options_of([*kinds, *shipped_evaluators()])
        if unknown := self.options.keys() - known.keys():
            raise UserError(
                f"No evaluator has the option {min(unknown)}. They have {', '.join(known)}."
            )
        possible = [each for each in self._configure(kinds) if each.applies(context)]
        names = [each.name for each in possible]
        if len(set(names)) < len(names):
            raise UserError(f"Two evaluators have one name: {', '.join(names)}.")
        wanted = (
            names if self.tasks is None else [getattr(own.get(x), "name", x) for x in self.tasks]
        )
        if not wanted or not set(wanted) <= set(names):
            raise UserError(
                f"The tasks for this run are {', '.join(names)}; not {','.join(wanted)!r}."
            )
        return possible, [each for each in possible if each.name in wanted]

    def _configure(self, kinds: Iterable[type[Evaluator]]) -> list[Evaluator]:
        return [
            kind(**{name: x for name, x in self.options.items() if name in options_of([kind])})
            for kind in kinds
        ]


def shipped_evaluators() -> list[type[Evaluator]]:
    return [
        *map(_find, registry.EVALUATORS),
        *(kind for task in shipped_tasks() for kind in task.evaluators),
    ]


def options_of(kinds: Iterable[type[Evaluator]]) -> dict[str, dataclasses.Field]:
    return {field.name: field for kind in kinds for field in dataclasses.fields(kind)}


def _find(name: str) -> type[Evaluator]:
    kind = registry.find(name, "--tasks").factory
    if not (isinstance(kind, type) and issubclass(kind, Evaluator)):
        raise UserError(f"{name} must be a subclass of hyperjax.experiment.Evaluator")
    return kind
