"""The table of optimiser groups: which parameters train with which optimiser, rate and decay."""

import collections
from collections.abc import Mapping
from typing import NamedTuple

import jax
import optax
from jaxtyping import PyTree
from ml_collections import ConfigDict

from hyperjax.optim import OnBall, muon, riemannian_adam, riemannian_sgd
from hyperjax.report.tables import Table
from hyperjax.training import schedules

#: Each group, and the wider one whose settings it takes where its own are None.
PARENTS = {"backbone": "rest", "filters": "backbone", "head": "rest", "ball": "head"}
SETTINGS = ("optimizer", "learning_rate", "weight_decay")
_MUON_RATE = 0.18  # Muon does not inherit a rate, since one for SGD says nothing of its own.


class Group(NamedTuple):
    """One row of the table. `keys` names the config's key that decided each setting."""

    optimizer: str
    learning_rate: float
    weight_decay: float
    keys: dict[str, str]
    size: int


def groups(config: ConfigDict, params: PyTree) -> dict[str, Group]:
    """The groups that have parameters to train. Their names key the optimiser's checkpoint."""
    keys, sizes = _deciding_keys(config), collections.Counter[str]()
    for name, node in zip(*map(_nodes, (_labels(config, keys, params), params)), strict=True):
        sizes[name] += sum(array.size for array in jax.tree.leaves(node))
    table = {}
    for name in filter(sizes.__contains__, keys):
        kind, rate, decay = (config[keys[name][setting]] for setting in SETTINGS)
        rate = rate or _MUON_RATE
        if kind == "muon":  # Muon takes only matrices, and fixes their norm in place of decay.
            kind, decay = ("muon", 0.0) if name == "filters" else ("sgd", decay)
        table[name] = Group(kind, rate, decay, keys[name], sizes[name])
    return table


def optimizer(
    config: ConfigDict, table: Mapping[str, Group], steps: int
) -> optax.GradientTransformation:
    train = config.train

    def build(group: Group) -> optax.GradientTransformation:
        rate = learning_rate(config, steps, group.learning_rate)
        if group.optimizer == "muon":
            return muon(rate, train.muon_momentum)
        if group.optimizer == "adam":
            return riemannian_adam(rate, weight_decay=group.weight_decay)
        return riemannian_sgd(rate, train.momentum, train.nesterov, group.weight_decay)

    optimizers = {name: build(group) for name, group in table.items()}
    return optax.partition(optimizers, lambda params: _labels(config, table, params))


def learning_rate(config: ConfigDict, steps: int, peak: float) -> optax.Schedule:
    train = config.train
    return schedules.schedule(
        train.schedule,
        peak,
        steps,
        warmup=train.warmup,
        decay_every=train.decay_every,
        decay_factor=train.decay_factor,
    )


def describe(table: Mapping[str, Group]) -> str:
    columns = ["Group", "Parameters", "Optimiser", "Rate", "Weight decay", "The rate's key"]
    rows = [
        [name, f"{size:,}", kind, f"{rate:.4g}", f"{decay:.4g}", keys["learning_rate"]]
        for name, (kind, rate, decay, keys, size) in table.items()
    ]
    return str(Table("Optimiser groups", columns, rows))


def advice_on_divergence(table: Mapping[str, Group]) -> str:
    by_key = collections.defaultdict(list)
    for name, group in table.items():
        by_key[group.keys["learning_rate"], group.learning_rate].append(name)
    rates = [f"{key} is {rate:.4g} ({', '.join(names)})" for (key, rate), names in by_key.items()]
    return f"Try a lower rate: {'; '.join(rates)}."


def has_muon(config: ConfigDict) -> bool:
    return (config.train.groups.filters.optimizer or config.train.optimizer) == "muon"


def _deciding_keys(config: ConfigDict) -> dict[str, dict[str, str]]:
    """For each group that stands apart from its parent, the key that decides each setting."""
    keys = {"rest": {setting: f"train.{setting}" for setting in SETTINGS}}
    apart = ["rest"]
    for name, parent in PARENTS.items():
        own = {setting: f"train.groups.{name}.{setting}" for setting in SETTINGS}
        own = {setting: key for setting, key in own.items() if config[key] is not None}
        if name == "filters" and has_muon(config):
            own.setdefault("optimizer", "train.optimizer")
            own["learning_rate"] = "train.groups.filters.learning_rate"
        keys[name] = keys[parent] | own
        if own or name == "backbone":
            apart.append(name)
    return {name: keys[name] for name in apart}


def _labels(config: ConfigDict, names: Mapping[str, object], params: PyTree) -> PyTree:
    """For each parameter, the narrowest group among `names` that it belongs to."""
    filters = [("backbone", 4), ("projection", 2)] if has_muon(config) else [("backbone", 4)]

    def label(path: tuple, node: PyTree) -> str:
        module, is_kernel = path[0].key, path[-1] == jax.tree_util.DictKey("kernel")
        belongs = {
            "filters": is_kernel and (module, getattr(node, "ndim", 0)) in filters,
            "backbone": module == "backbone",
            "ball": isinstance(node, OnBall),
            "head": module in ("head", "gain"),
        }
        return next((name for name in belongs if belongs[name] and name in names), "rest")

    return jax.tree.map_with_path(label, params, is_leaf=_is_points)


def _nodes(tree: PyTree) -> list[PyTree]:
    return jax.tree.leaves(tree, is_leaf=_is_points)


def _is_points(node: PyTree) -> bool:
    return isinstance(node, OnBall)
