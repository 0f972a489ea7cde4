"""Tables of results, for a terminal, Markdown, LaTeX and CSV. Names in them stay plain text."""

import csv
import io
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

MISSING = "–"

_LATEX = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
    | {symbol: f"{{{symbol}}}" for symbol in "[]*"}  # After \\, LaTeX reads these as options.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "-": "{-}", "`": r"\textasciigrave{}", MISSING: "--"}
    | {"±": r"$\pm$", "×": r"$\times$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "²": "$^2$"}
    | {"ε": r"$\varepsilon$", "δ": r"$\delta$"}
)


class Table(NamedTuple):
    """Rows of text. The first `labels` columns say what a row is; the rest are numbers."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    labels: int = 1

    def __str__(self) -> str:
        header, *rows = ("  ".join(row).rstrip() for row in _aligned(self, printable))
        rule = "-" * max(map(len, [header, *rows]))
        note = textwrap.wrap(self.note, max(len(rule), 80))
        return "\n".join([self.title, header, rule, *rows, *note])


def number(mean: float | None, std: float | None = None, form: str = ".3g") -> str:
    """A number with its standard deviation, if it has one."""
    if mean is None:
        return MISSING
    return f"{mean:{form}}" if std is None else f"{mean:{form}} ± {std:{form}}"


def percent(mean: float | None, std: float | None = None) -> str:
    """A fraction as a percentage, without the % sign, which goes in the table's title.

    >>> percent(0.9908, 0.0031)
    '99.08 ± 0.31'
    """
    return number(mean, std, ".2%").replace("%", "")


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes and the undecodable bytes of file names."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def to_markdown(table: Table) -> str:
    """The table in GitHub's Markdown."""
    header, *rows = _aligned(table, _escape_markdown)
    rule = ["-" * len(cell) + ("-" if i < table.labels else ":") for i, cell in enumerate(header)]
    lines = "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
    return f"### {table.title}\n\n{lines}\n\n{table.note}".rstrip()


def to_latex(table: Table) -> str:
    """The table as a LaTeX float, which needs the package booktabs."""
    header, *rows = (" & ".join(row) + r" \\" for row in _aligned(table, _escape_latex))
    alignment = "l" * table.labels + "r" * (len(table.columns) - table.labels)
    caption = _escape_latex(f"{table.title}. {table.note}".rstrip())
    body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
    start = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
    tabular = [rf"\begin{{tabular}}{{{alignment}}}", *body, r"\end{tabular}"]
    return "\n".join([*start, *tabular, r"\end{table}"])


def to_csv(rows: Iterable[Sequence[str | float]]) -> str:
    """Comma-separated rows. Text that a spreadsheet would run as a formula gets a leading '."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_defuse, row) for row in rows)
    return text.getvalue()


def _defuse(cell: str | float) -> str | float:
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) else cell


def _escape_markdown(text: str) -> str:
    # An underscore inside a word is not emphasis, and config keys read better unescaped.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def _escape_latex(text: str) -> str:
    # Braces are only needed around hyphens that would join into a dash.
    return re.sub(r"\{-\}(?!\{-\})", "-", printable(text).translate(_LATEX))


def _aligned(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    rows = [list(map(escape, row)) for row in [table.columns, *table.rows]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        [(c.ljust if i < table.labels else c.rjust)(widths[i]) for i, c in enumerate(row)]
        for row in rows
    ]
