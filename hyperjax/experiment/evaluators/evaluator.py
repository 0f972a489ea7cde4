"""The base class of evaluators, their results and their options."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from hyperjax.errors import UserError
from hyperjax.experiment.evaluators.context import Context
from hyperjax.report.canvas import Plot
from hyperjax.report.sheets import Sheet, Values, plain
from hyperjax.report.tables import Table


class Result(NamedTuple):
    """What an evaluator measured, as values that JSON can hold, and its plots by name.

    `evaluate` adds the `evaluator`, and `values["source"]`, which says what gave the result.
    """

    values: dict[str, Any]
    plots: Mapping[str, Plot] = {}
    evaluator: Any = None

    @property
    def sheet(self) -> Sheet:
        return self.evaluator.sheet(self.values)


@dataclasses.dataclass(frozen=True)
class Evaluator:
    """Subclass it, and write `measure`. A subclass's fields are its options."""

    #: It names the file `NAME.json`. By default it is the class's name in lower case.
    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def measure(self, context: Context) -> Result:
        raise UserError(f"the evaluator {self.name} has no method measure")

    def applies(self, context: Context) -> bool:
        """Whether it can measure this run."""
        return True

    def depends_on(self, context: Context) -> dict[str, Any]:
        """All that a result depends on, besides the weights and the test data."""
        return {"seed": context.seed, **dataclasses.asdict(self)}

    def sheet(self, values: Values) -> Sheet:
        """The table of one result. By default it has one row, with every value that is a number."""
        row = {key: plain(x) for key, x in values.items() if isinstance(x, int | float)}
        return Sheet(self.name.capitalize(), (), {(): row})

    def appendix(self, values: Values) -> Iterable[Table]:
        """Tables that are too long to show unfolded."""
        return ()

    def compare(self, groups: Mapping[str, Sequence[Result]]) -> dict[str, Plot]:
        """Plots of several groups of runs side by side."""
        return {}


def whole_number(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ValueError("a whole number, 1 or more")
    return int(text)


def option(meaning: str, default: Any = None, parse: Callable[[Any], Any] = whole_number) -> Any:
    """A field that is also a flag. `parse` reads its text, or raises what it expected instead."""
    return dataclasses.field(default=default, metadata={"help": meaning, "parse": parse})


def list_option(meaning: str, default: Any = (), parse: Callable[[str], Any] = str) -> Any:
    """An `option` whose flag takes several values, each read by `parse`."""
    metadata = {"help": f"{meaning} Separate with commas", "parse": parse, "is_list": True}
    return dataclasses.field(default=default, metadata=metadata)
