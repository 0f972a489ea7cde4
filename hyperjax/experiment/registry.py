"""Finding a backbone, head, loss, task or evaluator: by a shipped name, or as "module:Name"."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from hyperjax.config import COMPONENTS
from hyperjax.errors import UserError
from hyperjax.experiment.losses import LOSSES
from hyperjax.experiment.source_hash import source_hash
from hyperjax.models import BACKBONES, HEADS

_REFERENCE = re.compile(r"\w+(\.\w+)*:\w+")

TASKS = {
    "classification": "hyperjax.experiment.tasks.classification:Classification",
    "fewshot": "hyperjax.experiment.tasks.fewshot:FewShot",
}
# Cheapest first, so that a mistake shows before the attacks have run.
EVALUATORS = {
    "accuracy": "hyperjax.experiment.evaluators.accuracy:Accuracy",
    "hierarchy": "hyperjax.experiment.evaluators.hierarchy:Hierarchy",
    "ood": "hyperjax.experiment.evaluators.ood:Detection",
    "geometry": "hyperjax.experiment.evaluators.geometry:Geometry",
    "attacks": "hyperjax.experiment.evaluators.attacks:Attacks",
}
#: The shipped names that each key or flag takes.
TABLES = {
    "task": TASKS,
    "model.backbone": BACKBONES,
    "model.head": HEADS,
    "train.loss": LOSSES,
    "--tasks": EVALUATORS,
}


class Component(NamedTuple):
    """A class or a function, with the arguments that its name and the config give it."""

    name: str
    factory: Callable[..., Any]
    arguments: Mapping[str, Any]

    @property
    def signature(self) -> inspect.Signature:
        if not isinstance(self.factory, type):
            return inspect.signature(self.factory)
        # NNX's metaclass hides the signature of the class itself.
        signature = inspect.signature(self.factory.__init__)  # type: ignore[misc]
        return signature.replace(parameters=list(signature.parameters.values())[1:])

    def takes(self, parameter: str) -> bool:
        return parameter in self.signature.parameters

    def bind(self, *inputs: Any, **offered: Any) -> dict[str, Any]:
        """Its own arguments, and those `offered` that it has a parameter for. All must fit."""
        arguments = {k: v for k, v in offered.items() if self.takes(k)} | dict(self.arguments)
        try:
            self.signature.bind(*inputs, **arguments)
        except TypeError as error:
            own = [p for p in self.signature.parameters if p not in ("parent", "name", *offered)]
            raise UserError(
                f"{self.name} cannot be called with the arguments {dict(self.arguments)}: {error}. "
                f"Its parameters are {', '.join(own) or 'none'}."
            ) from None
        return arguments

    def make(self, *inputs: Any, **offered: Any) -> Any:
        """Call it. An NNX module comes back inside Flax's bridge, which supplies its `rngs`."""
        nnx = sys.modules.get("flax.nnx")
        if nnx and isinstance(self.factory, type) and issubclass(self.factory, nnx.Module):
            arguments = self.bind(*inputs, **offered, rngs=None)
            arguments.pop("rngs", None)
            return nnx.bridge.to_linen(self.factory, skip_rng=not self.takes("rngs"), **arguments)
        return self.factory(*inputs, **self.bind(*inputs, **offered))


def configured(config: ConfigDict, key: str) -> Component:
    """The component that `key` names, with the arguments in `KEY_args`."""
    component = find(config[key], key)
    return component._replace(arguments={**config[f"{key}_args"].to_dict(), **component.arguments})


def find(name: str, key: str) -> Component:
    reference, numbers = look_up(name, key)
    return Component(name, _import(reference), numbers)


def look_up(name: str, key: str) -> tuple[str, dict[str, int]]:
    """Where a component is defined, and the numbers in its name. Nothing is imported."""
    if _REFERENCE.fullmatch(name):
        return name, {}
    for form, reference in TABLES[key].items():
        pattern = re.sub("[A-Z]+", lambda word: rf"(?P<{word[0].lower()}>\d{{1,9}})", form)
        if match := re.fullmatch(pattern, name):
            return reference, {word: int(number) for word, number in match.groupdict().items()}
    module, _, last = name.rpartition(".")
    example = (
        f"{module}:{last}" if module.replace(".", "").isidentifier() else "package.module:Name"
    )
    raise UserError(
        f"{key} must be one of {', '.join(TABLES[key])}, or your own as {example}; not {name!r}"
    )


def own_code(config: ConfigDict) -> dict[str, str]:
    """The keys that name code outside the tables, with those names."""
    return {key: config[key] for key in COMPONENTS if ":" in config[key]}


def source_hashes(references: Mapping[str, str]) -> dict[str, str]:
    """For each key, a hash of the source of what it names."""
    return {key: source_hash(_import(name), name.split(":")[0]) for key, name in references.items()}


def _import(reference: str) -> Callable[..., Any]:
    module_name, name = reference.split(":")
    # The working directory comes last, so that no file in it stands in for a library.
    if not module_name.startswith("hyperjax.") and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise UserError(f"{module_name} imports {error.name}, which is not installed") from None
        raise UserError(
            f"there is no module {module_name}, for {reference}. Run the command in the folder "
            "that holds it, or put that folder in PYTHONPATH."
        ) from None
    if not callable(found := getattr(module, name, None)):
        raise UserError(f"the module {module_name} has no class or function {name}")
    return found
