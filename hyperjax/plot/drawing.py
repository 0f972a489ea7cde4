"""The disk of curvature -c, whose radius is 1/√c, and points, lines and trees in it."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from hyperjax.manifolds import poincare
from hyperjax.plot.palette import colours, literal, markers

Axes = Any  # matplotlib's Axes, which is imported only when something is drawn

_GRID = 700  # points along each side, at which decision regions are computed
_SAMPLES = 129  # along a line
_REACH = 14  # how far a hyperplane is followed each way, on the unit disk


def disk(c: float = 1.0, *, ax: Axes = None, **style: Any) -> Any:
    """The boundary, with the Axes made square around it and their frame hidden.

    >>> from matplotlib.figure import Figure
    >>> disk(c=4.0, ax=Figure().subplots()).radius
    0.5
    """
    from matplotlib import cbook, rcParams
    from matplotlib.patches import Circle

    if not 0 < c < np.inf:
        raise ValueError(f"a disk needs a finite c above 0, got {c}")
    ax, radius = _axes(ax), float(c) ** -0.5
    defaults = {"fill": "facecolor" in (style := cbook.normalize_kwargs(style, Circle))}
    defaults |= {} if "color" in style else {"edgecolor": rcParams["axes.edgecolor"]}
    ax.set(xlim=(-1.03 * radius, 1.03 * radius), ylim=(-1.03 * radius, 1.03 * radius), aspect=1)
    ax.set_axis_off()
    return ax.add_patch(Circle((0, 0), radius, **defaults | style))


def points(
    x: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    names: Sequence[str] | None = None,
    ax: Axes = None,
    **style: Any,
) -> list[Any]:
    """Points of shape (n, 2). Each label gets a colour, a shape and an entry for `ax.legend()`.

    With `names`, the labels are indices into them, and absent ones keep their colours free.
    """
    ax, x = _axes(ax), _rows(x, "x")
    if labels is None:
        return [ax.scatter(*x.T, **style)]
    if np.shape(labels) != (len(x),):
        raise ValueError(f"{len(x)} points need one label each, got shape {np.shape(labels)}")
    kinds, indices = np.unique(labels, return_inverse=True) if names is None else (names, labels)
    palette, shapes, artists = colours(len(kinds)), markers(len(kinds)), []
    for index in np.unique(indices):
        own = {"marker": shapes[index], "label": literal(kinds[index])}
        own |= {} if "c" in style else {"color": palette[index]}
        artists.append(ax.scatter(*x[np.equal(indices, index)].T, **own | style))
    return artists


def regions(
    classify: Callable[[np.ndarray], ArrayLike], c: float = 1.0, *, ax: Axes = None, **style: Any
) -> Any:
    """Shade the disk by the largest of the logits that `classify` gives points of shape (n, 2).

    Classes get the colours that `points` gives them, and `alpha` is 0.25 by default.
    """
    if not 0 < c < np.inf:
        raise ValueError(f"a disk needs a finite c above 0, got {c}")
    radius = float(c) ** -0.5
    ticks = np.linspace(-radius, radius, _GRID, dtype=np.float32)
    grid = np.stack(np.meshgrid(ticks, ticks), -1)
    is_inside = np.linalg.norm(grid, axis=-1, keepdims=True) < 0.9999 * radius
    grid = grid * is_inside
    logits = np.concatenate([classify(rows) for rows in np.split(grid.reshape(-1, 2), 20)])
    shades = colours(logits.shape[1])[logits.argmax(1).reshape(grid.shape[:2])]
    image = np.concatenate([shades, is_inside], -1)
    defaults = {"origin": "lower", "extent": [-radius, radius] * 2, "alpha": 0.25}
    return _axes(ax).imshow(image, **defaults | style)


def geodesics(x: ArrayLike, y: ArrayLike, c: float = 1.0, *, ax: Axes = None, **style: Any) -> Any:
    """The shortest path from each point of `x` to that of `y`, all as one line."""
    starts, ends = (
        jnp.asarray(_inside(x, c, "x")[:, None]),
        jnp.asarray(_inside(y, c, "y")[:, None]),
    )
    return _lines(
        _axes(ax), poincare.geodesic(jnp.linspace(0, 1, _SAMPLES), starts, ends, c), style
    )


def hyperplanes(
    p: ArrayLike, a: ArrayLike, c: float = 1.0, *, ax: Axes = None, **style: Any
) -> list:
    """For each point `p` and normal `a`, the geodesic through it, across the whole disk.

    These are the parameters of `PoincareMLR`. Several get the colours that `points` gives classes.
    """
    p, a = np.broadcast_arrays(_inside(p, c, "p"), _rows(a, "a"))
    if not (c > 0 and a.any(-1).all()):
        raise ValueError("hyperplanes need a c above 0, and normals that are not 0")
    along = a[:, ::-1] * [-1, 1] / np.linalg.norm(a, axis=-1, keepdims=True)
    # A diameter, moved so that it passes through p. It is sampled most finely near the middle.
    steps = np.tanh(np.sinh(np.linspace(-1, 1, 4 * _SAMPLES) * np.arcsinh(_REACH)) / 2) / c**0.5
    curves = np.asarray(
        poincare.mobius_add(jnp.asarray(p[:, None]), steps[:, None] * along[:, None], c)
    )
    has_colour = len(p) == 1 or {"c", "color"} & style.keys()
    own = [{} if has_colour else {"color": colour} for colour in colours(len(p))]
    return [
        _lines(_axes(ax), curve[None], each | style)
        for curve, each in zip(curves, own, strict=True)
    ]


def tree(
    x: ArrayLike,
    parents: ArrayLike,
    labels: Sequence[str | None] | None = None,
    c: float = 1.0,
    *,
    ax: Axes = None,
    **style: Any,
) -> list[Any]:
    """Nodes at `x`, a geodesic to each one's parent, and any `labels` that are not None or empty.

    `parents[i]` is node i's parent, or -1. It returns the edges, the nodes, and then the texts.
    """
    ax, x, parents = _axes(ax), _inside(x, c, "x"), np.asarray(parents)
    if parents.shape != (len(x),) or (labels is not None and len(labels) != len(x)):
        raise ValueError(f"{len(x)} nodes need one parent each, and one label each if any")
    edges = geodesics(x[parents >= 0], x[parents[parents >= 0]], c, ax=ax, **style)
    (nodes,) = ax.plot(*x.T, linestyle="", marker=".", color=edges.get_color())
    texts = []
    for (right, up), label in zip(x, [] if labels is None else labels, strict=False):
        if label:  # on the side that faces away from the centre
            place = {"ha": "left" if right >= 0 else "right", "va": "bottom" if up >= 0 else "top"}
            offset = np.copysign(2, [right, up])
            texts.append(
                ax.annotate(
                    literal(label), (right, up), offset, textcoords="offset points", **place
                )
            )
    return [edges, nodes, *texts]


def _axes(ax: Axes) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.gca()


def _rows(x: ArrayLike, name: str) -> np.ndarray:
    rows = np.atleast_2d(np.asarray(getattr(x, "value", x), float))  # `OnBall` has a value
    if rows.ndim != 2 or rows.shape[1] != 2:
        raise ValueError(f"{name} must have shape (n, 2) to be drawn, got {rows.shape}")
    return rows


def _inside(x: ArrayLike, c: float, name: str) -> np.ndarray:
    rows = _rows(x, name)
    if not (c * np.sum(rows**2, -1) < 1).all():
        raise ValueError(f"{name} has points that are not inside the disk for c = {c}")
    return rows


def _lines(ax: Axes, curves: ArrayLike, style: dict[str, Any]) -> Any:
    """Draw all curves as one line with NaN between them, so they have one colour and label."""
    separated = np.pad(np.asarray(curves), [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
    return ax.plot(*separated.reshape(-1, 2).T, **style)[0]
