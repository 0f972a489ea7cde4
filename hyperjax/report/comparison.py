"""Runs side by side. Those that differ only in their seed form a group, and are averaged."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hyperjax.evaluation.spread import mean_and_spread
from hyperjax.report.canvas import Plot
from hyperjax.report.curves import score_against
from hyperjax.report.tables import Table, percent

Keys = Mapping[str, Any]

_VARIANT = "Variant"


class Member(NamedTuple):
    """One run. `scores` maps names to values from 0 to 1, and is empty until the run finishes."""

    name: str
    variant: str | None
    seed: int
    keys: Keys
    scores: dict[str, float]
    is_finished: bool = True


class Group(NamedTuple):
    keys: Keys  # only the config keys in which groups differ
    variant: str  # empty unless the groups have different variants
    members: list[Member]  # one for each seed
    repeats: list[Member]  # more runs of the same seeds; counting them would understate the spread

    @property
    def description(self) -> Keys:
        return {_VARIANT: self.variant, **self.keys} if self.variant else self.keys

    def scores(self, measure: str) -> list[float]:
        return [member.scores[measure] for member in self.members if measure in member.scores]


def group(runs: Sequence[Member]) -> list[Group]:
    names = dict.fromkeys(name for run in runs for name in run.keys)
    differing = [name for name in names if len({run.keys.get(name) for run in runs}) > 1]
    # `model.head` and then the other `model.` keys come first, since they describe a group best.
    differing.sort(key=lambda name: (name != "model.head", not name.startswith("model.")))
    groups: dict[tuple, Group] = {}
    for run in sorted(runs, key=lambda run: not run.scores):  # finished ones first
        own = {name: run.keys.get(name) for name in differing}
        found = groups.setdefault(tuple(own.values()), Group(own, "", [], []))
        is_repeat = any(run.seed == other.seed for other in found.members)
        (found.repeats if is_repeat else found.members).append(run)
    variants = _distinct([each.members[0].variant for each in groups.values()])
    return [g._replace(variant=v) for g, v in zip(groups.values(), variants, strict=True)]


def _distinct(variants: Sequence[str | None]) -> list[str]:
    """Variants without the words that all have: "small,linear" beside "small" is "linear"."""
    words = [variant.split(",") if variant else [] for variant in variants]
    common = set(words[0]).intersection(*words)
    own = [", ".join(word for word in each if word not in common) for each in words]
    return [name or "default" for name in own] if any(own) else own


def names(groups: Sequence[Group]) -> list[str]:
    """Short names for legends and rows."""
    return _labels([each.description for each in groups])


def _needed(settings: Sequence[Keys]) -> list[str]:
    """The variant, and a minimal list of the other keys that still tells the settings apart."""

    def variety(keys: Sequence[str]) -> int:
        return len({tuple(each[key] for key in keys) for each in settings})

    needed = list(settings[0])
    for key in needed[::-1]:
        rest = [other for other in needed if other != key]
        if key != _VARIANT and variety(rest) == variety(needed):
            needed = rest
    return needed


def _labels(settings: Sequence[Keys]) -> list[str]:
    def word(key: str, value: Any) -> str:
        return value if key == _VARIANT else f"{key.removeprefix('model.')}={value}"

    needed = _needed(settings)
    return [", ".join(word(key, each[key]) for key in needed) or "all" for each in settings]


def measures(groups: Sequence[Group]) -> dict[str, str]:
    """The scores that any run has, with their headings. Validation comes before the test."""
    found = dict.fromkeys(name for each in groups for run in each.members for name in run.scores)
    ordered = sorted(found, key=lambda name: name.startswith("test_"))
    return {name: name.replace("_", " ").capitalize() for name in ordered}


def overview(groups: Sequence[Group]) -> Table:
    has_variants, headings = bool(groups[0].variant), measures(groups)
    keys = _needed([each.description for each in groups]) if has_variants else list(groups[0].keys)
    rows = [
        [
            *(str(each.description[key]) for key in keys),
            ", ".join(str(member.seed) for member in each.members),
            *(
                percent(**mean_and_spread(scores)) if scores else percent(None)
                for scores in map(each.scores, headings)
            ),
        ]
        for each in groups
    ]
    note = "± is the standard deviation over seeds."
    if not has_variants:
        note += " The runs agree on every key that is not shown."
    if unfinished := sum(not member.is_finished for each in groups for member in each.members):
        note += f" Unfinished runs, which count only in the other tables: {unfinished}."
    if repeats := [member.name for each in groups for member in each.repeats]:
        note += f" Not counted, because another run has the same seed: {', '.join(repeats)}."
    columns = [*keys, "Seeds", *headings.values()]
    return Table("Scores at the end of training (%)", columns, rows, note, len(keys) + 1)


def differences(groups: Sequence[Group]) -> Iterator[Table]:
    """A table of each variant's keys, if the overview shows variants in place of keys."""
    if groups[0].variant:
        columns = list(groups[0].description)
        rows = [list(map(str, each.description.values())) for each in groups]
        note = "The runs agree on every key that is not shown."
        yield Table("How the runs differ", columns, rows, note, len(columns))


def curves(groups: Sequence[Group]) -> Iterator[tuple[str, Plot]]:
    """Each score against each numeric key, with a line for each setting of the other keys."""
    for key in groups[0].keys:
        if not all(type(each.keys[key]) in (int, float, type(None)) for each in groups):
            continue
        labels = _labels([{k: v for k, v in g.description.items() if k != key} for g in groups])
        for measure, title in measures(groups).items():
            series: dict[str, dict] = {}
            for label, each in zip(labels, groups, strict=True):
                if scores := each.scores(measure):
                    series.setdefault(label, {})[each.keys[key]] = scores
            if any(len(points.keys() - {None}) > 1 for points in series.values()):
                yield f"{measure}_by_{key}", score_against(key, title, series)
