"""The style and colours of all plots, and their rendering to PNG and PDF."""

import functools
import io
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, NamedTuple, ParamSpec

from hyperjax.plot import palette
from hyperjax.report.tables import printable

P = ParamSpec("P")

# These stand in for matplotlib's types, so that it is imported only when a plot is drawn.
Figure = Any
Axes = Any

STYLE = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # TrueType, because publishers refuse the default, Type 3
    "figure.dpi": 200,
}


class Plot(NamedTuple):
    caption: str
    png: bytes
    pdf: bytes


def plot(
    width: float, height: float
) -> Callable[[Callable[Concatenate[Figure, P], str]], Callable[P, Plot]]:
    """Turn a function that draws on a figure and returns a caption into one that gives a `Plot`.

    The size is in inches. Neither pyplot nor the user's matplotlib settings are touched.
    """

    def decorate(draw: Callable[Concatenate[Figure, P], str]) -> Callable[P, Plot]:
        @functools.wraps(draw)
        def render(*args: P.args, **kwargs: P.kwargs) -> Plot:
            import matplotlib.figure
            import matplotlib.style
            from matplotlib.rcsetup import cycler

            png, pdf = io.BytesIO(), io.BytesIO()
            cycle = {"axes.prop_cycle": cycler(color=list(map(tuple, palette.colours(10))))}
            with matplotlib.style.context(["default", STYLE, cycle]):
                figure = matplotlib.figure.Figure((width, height), layout="constrained")
                caption = draw(figure, *args, **kwargs)
                figure.draw_without_rendering()
                figure.set_layout_engine(None)  # laying out is the slow part, so do it once
                box = figure.get_tightbbox().padded(0.06)
                figure.savefig(png, format="png", bbox_inches=box)
                figure.savefig(pdf, format="pdf", bbox_inches=box)
            return Plot(caption, png.getvalue(), pdf.getvalue())

        return render

    return decorate


def literal(name: str) -> str:
    """Escape a name that the user gave, so that matplotlib does not read it as a formula."""
    return palette.literal(printable(name))


def legend(figure: Figure, handles: Mapping[str, Any], where: str, **options: Any) -> None:
    """A legend outside the axes, where it hides nothing."""
    names = list(map(literal, handles))
    figure.legend(list(handles.values()), names, loc=f"outside {where}", **options)
