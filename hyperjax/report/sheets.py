"""Tables whose cells are still numbers, so that the sheets of several runs can be averaged."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from hyperjax.evaluation.spread import mean_and_spread
from hyperjax.report.tables import MISSING, Table, number, percent

Values = Mapping[str, Any]


class Cell(NamedTuple):
    """A mean and its standard deviation. By default they are fractions, shown as percentages."""

    mean: float | None
    std: float | None = None
    show: Callable[[Any, Any], str] = percent


def count(value: int) -> Cell:
    return Cell(value, None, lambda mean, std: number(mean, std or None, ",.0f"))


def plain(mean: float | None, std: float | None = None) -> Cell:
    return Cell(mean, std, number)


class Sheet(NamedTuple):
    """`rows` maps a row's labels to its cells by column. `labels` are those labels' headings."""

    title: str
    labels: tuple[str, ...]
    rows: dict[tuple[str, ...], dict[str, Cell]]
    note: str = ""

    def table(self, spread_over: str = "draws") -> Table:
        """Columns with no number in them are left out."""
        cells = [item for row in self.rows.values() for item in row.items()]
        columns = list(dict.fromkeys(column for column, cell in cells if cell.mean is not None))
        rows = [
            [*labels, *(row[c].show(*row[c][:2]) if c in row else MISSING for c in columns)]
            for labels, row in self.rows.items()
        ]
        note = self.note
        if any(cell.std is not None for _, cell in cells):
            note = f"{note} ± is the standard deviation over {spread_over}.".lstrip()
        return Table(self.title, [*self.labels, *columns], rows, note, len(self.labels))


def side_by_side(groups: Mapping[str, Sequence[Sheet]]) -> Table:
    """The same table with a row for each group: the mean and spread over its runs."""
    samples: dict = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    notes: dict[str, None] = {}
    for group, sheets in groups.items():
        for sheet in sheets:
            notes[sheet.note] = None
            for row, cells in sheet.rows.items():
                for column, cell in cells.items():
                    if cell.mean is not None:
                        samples[row][group][column].append(cell)
    rows = {
        (*row, group): {column: _average(cells) for column, cells in columns.items()}
        for row, by_group in samples.items()
        for group, columns in by_group.items()
    }
    return Sheet(sheet.title, (*sheet.labels, "Runs"), rows, " ".join(notes)).table("runs")


def _average(cells: Sequence[Cell]) -> Cell:
    means = [cell.mean for cell in cells if cell.mean is not None]
    return Cell(**mean_and_spread(means), show=cells[0].show)
