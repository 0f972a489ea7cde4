"""One HTML page that holds its tables and plots, and loads nothing."""

import base64
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2

from hyperjax.report.canvas import Plot
from hyperjax.report.tables import Table, printable

_PAGE = """\
<!doctype html>
<html lang="en-GB">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title }}</title>
<style>
  body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff;
         max-width: 76rem; margin: 2.5rem auto; padding: 0 1.25rem; }
  h1 { margin-bottom: 0; overflow-wrap: anywhere; }
  h2, summary { font-size: 1.2rem; font-weight: 600; margin: 2.5rem 0 0.75rem; }
  summary { font-size: 1rem; margin-top: 1.25rem; cursor: pointer; }
  p, figcaption { color: #57606a; font-size: 0.9rem; max-width: 48rem; }
  .scroll { overflow-x: auto; }
  table { border-collapse: collapse; border-block: 2px solid; font-size: 0.9rem;
          font-variant-numeric: tabular-nums; }
  th { border-bottom: 1px solid; vertical-align: bottom; }
  th, td { padding: 0.25rem 0.65rem; text-align: right; }
  td:not(.label) { white-space: nowrap; }
  .label { text-align: left; }
  tbody tr:nth-child(even) { background: #f6f8fa; }
  figure { margin: 1.75rem 0; break-inside: avoid; }
  img { max-width: 100%; zoom: 0.55; }
</style>
{% macro show(table) %}
<div class="scroll"><table>
  <thead><tr>{% for cell in table.columns %}
    <th{% if loop.index <= table.labels %} class="label"{% endif %}>{{ cell }}</th>
  {% endfor %}</tr></thead>
  <tbody>{% for row in table.rows %}<tr>{% for cell in row %}
    <td{% if loop.index <= table.labels %} class="label"{% endif %}>{{ cell }}</td>
  {% endfor %}</tr>{% endfor %}</tbody>
</table></div>
{% if table.note %}<p>{{ table.note }}</p>{% endif %}
{% endmacro %}
<h1>{{ title }}</h1>
<p>{{ subtitle }}</p>
{% for section in sections %}
<h2>{{ section.table.title }}</h2>
{{ show(section.table) }}
{% for name, plot in section.plots.items() %}
<figure>
  <img alt="{{ name }}" src="data:image/png;base64,{{ base64(plot.png).decode() }}">
  <figcaption>{{ plot.caption }}</figcaption>
</figure>
{% endfor %}
{% endfor %}
{% for table in appendix %}
<details><summary>{{ table.title }}</summary>{{ show(table) }}</details>
{% endfor %}
</html>
"""


class Section(NamedTuple):
    table: Table
    plots: Mapping[str, Plot]


def render_report(
    title: str, subtitle: str, sections: Sequence[Section], appendix: Sequence[Table] = ()
) -> str:
    """The page. The tables of the `appendix` start folded."""
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        finalize=lambda text: text if hasattr(text, "__html__") else printable(text),
    )
    return environment.from_string(_PAGE).render(
        title=title,
        subtitle=subtitle,
        sections=sections,
        appendix=appendix,
        base64=base64.b64encode,
    )
