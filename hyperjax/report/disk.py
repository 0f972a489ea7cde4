"""Plots of the embedding space."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from hyperjax import plot as draw
from hyperjax.evaluation.geometry import Points, Space, principal_plane
from hyperjax.plot import colours
from hyperjax.report.canvas import Axes, Figure, legend, plot

GRID = 700  # the decision regions are computed on a grid of GRID × GRID points
NAMED_CLASSES = 20  # with more classes, their legend entries and hyperplanes would hide the plot
OUTLIER_MARKERS = "x+1234"
_PROJECTION = (
    " Each point has its true distance from the origin. Its angle is that of its projection on the "
    "two principal axes, so distances between points are not true."
)


@plot(6.4, 5)
def disk(
    figure: Figure,
    embeddings: Points,
    labels: Int[np.ndarray, " n"],
    class_names: Sequence[str],
    space: Space,
    outliers: Mapping[str, Points],
    classify: Callable[[jax.Array], jax.Array] | None = None,
    kind: str = "class",
) -> str:
    """Plot embeddings, coloured by class.

    `classify` maps clipped features to logits. In two dimensions, it adds the decision regions.
    """
    axes, palette = figure.subplots(), colours(len(class_names))
    plane, kept = principal_plane(embeddings)
    points = _flattened(embeddings, plane)
    outliers = {name: _flattened(others, plane) for name, others in outliers.items()}
    extent, outline, circles = _frame(axes, space, np.concatenate([points, *outliers.values()]))
    where = "the Poincaré ball" if space.c else "Euclidean space"
    caption = f"{len(points):,} test images in {where}, coloured by their true {kind}."
    if len(plane) > 2:
        axes.set_title(f"Projection of {len(plane)} dimensions: {kept:.0%} of the variance")
        caption += _PROJECTION
    elif len(plane) == 2 and classify is not None:
        caption += _regions(axes, space, classify, palette, extent, outline, circles)

    style: dict[str, Any] = {"s": 12, "edgecolors": "white", "linewidths": 0.25, "zorder": 4}
    clouds = draw.points(points, labels, names=class_names, ax=axes, **style)
    handles = dict(zip((class_names[label] for label in np.unique(labels)), clouds, strict=True))
    if len(handles) > NAMED_CLASSES:
        handles = {f"a test image, marked by {kind}": clouds[0]}
    for i, (name, others) in enumerate(outliers.items()):
        marker, shade = OUTLIER_MARKERS[i % len(OUTLIER_MARKERS)], ["0.1", "0.5"][i % 2]
        style = {"color": shade, "markersize": 3.2, "markeredgewidth": 0.5, "zorder": 3}
        (handles[name],) = axes.plot(*others.T, marker, **style)
    legend(figure, handles | circles, "right center", markerscale=1.5, handletextpad=0.4)
    return caption


@plot(6.4, 4.4)
def embedding_paths(
    figure: Figure,
    paths: Float[np.ndarray, "steps n d"],
    names: Sequence[str],
    space: Space,
    steps: Sequence[int],
) -> str:
    axes = figure.subplots()
    plane, _ = principal_plane(paths.reshape(-1, paths.shape[-1]))
    paths = _flattened(paths, plane)
    _, _, handles = _frame(axes, space, paths.reshape(-1, 2))
    if len(plane) > 2:
        axes.set_title(f"Projection of {len(plane)} dimensions")
    styles = zip(colours(len(names)), draw.markers(len(names)), strict=True)
    for path, name, (colour, marker) in zip(paths.swapaxes(0, 1), names, styles, strict=True):
        (x, y), (dx, dy) = path[:-1].T, np.diff(path, axis=0).T
        arrows = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.003, "headwidth": 5}
        axes.quiver(x, y, dx, dy, color=colour, alpha=0.8, zorder=3, **arrows)
        axes.plot(*path[0], "o", color=colour, markerfacecolor="white", zorder=4)
        end = {"color": colour, "marker": marker, "markersize": 7, "markeredgecolor": "white"}
        (handles[name],) = axes.plot(*path[-1], linestyle="", zorder=5, **end)
    grey = {"color": "0.3", "linestyle": ""}
    (handles[f"step {steps[0]:,}"],) = axes.plot(
        [], [], marker="o", markerfacecolor="white", **grey
    )
    (handles[f"step {steps[-1]:,}"],) = axes.plot([], [], marker="o", markersize=7, **grey)
    (handles["the way between"],) = axes.plot([], [], color="0.3", marker=">", linewidth=0.8)
    legend(figure, handles, "right center")
    return (
        f"The embeddings of {len(names)} training images as training goes on, "
        "from the hollow dot to the full mark, whose colour and shape give the class."
    ) + (_PROJECTION if len(plane) > 2 else "")


@plot(8, 3)
def distance_histograms(
    figure: Figure, sets: Mapping[str, tuple[Points, Points]], space: Space
) -> str:
    """`sets` holds the features before clipping and the embeddings of each set of images."""
    panels = {
        "Distance to the origin": [space.distances(embeddings) for _, embeddings in sets.values()],
        "Feature norm before clipping": [np.linalg.norm(f, axis=-1) for f, _ in sets.values()],
    }
    left, right = figure.subplots(1, 2)
    handles = {}
    for axes, (title, samples) in zip([left, right], panels.items(), strict=True):
        edges = np.linspace(0, 1.01 * max(map(np.max, samples)) or 1, 51)
        for name, sample, colour in zip(sets, samples, colours(len(sets)), strict=True):
            percentages = 100 * np.histogram(sample, edges)[0] / len(sample)
            axes.stairs(percentages, edges, color=colour, fill=True, alpha=0.15)
            handles[name] = axes.stairs(percentages, edges, color=colour, linewidth=1.2)
        axes.set(xlabel=title, ylabel="Images (%)")
    if space.clip_radius is not None and space.clip_radius < edges[-1]:
        left.set_yscale("log")  # Clipping may put most images in the last bin.
        line = right.axvline(space.clip_radius, color="0.2", linestyle="--", linewidth=1)
        handles[_clip_label(space)] = line
    legend(figure, handles, "lower center", ncols=min(len(handles), 4))
    kind = "hyperbolic" if space.c else "Euclidean"
    return f"Left: the {kind} distance to the origin. Right: the norm before clipping."


@plot(4.2, 2.8)
def allowed_radius(figure: Figure, space: Space) -> str:
    axes, r = figure.subplots(), space.clip_radius or 0.0
    radius = space.c**-0.5
    norms = np.linspace(0, max(4 * radius, 1.1 * r), 200)
    handles = {"the ball's boundary": axes.axhline(radius, color="0.2", linewidth=1)}
    (handles["tanh(√c r)/√c"],) = axes.plot(norms, space.reach(norms))
    axes.plot([r, r, 0], [0, space.reach(r), space.reach(r)], "--", color="0.2", linewidth=1)
    (handles["this run"],) = axes.plot(r, space.reach(r), "o--", color="0.2", linewidth=1)
    legend(figure, handles, "lower center", ncols=3, columnspacing=1)
    axes.set(xlabel="Clip radius r", ylabel="Largest norm of an embedding")
    axes.set(xlim=(0, norms[-1]), ylim=(0, 1.05 * radius))
    return (
        f"The region of the ball that clipping allows, tanh(√c r)/√c. This run's r = {r:.3g} keeps "
        f"embeddings within {space.reach(r) / radius:.1%} of the ball's radius."
    )


def _flattened(points: np.ndarray, plane: np.ndarray) -> np.ndarray:
    """Each point at the angle of its projection on the plane, and at its own norm."""
    x, y = np.moveaxis(points @ plane, -1, 0)
    angles = np.arctan2(y, x)
    return np.linalg.norm(points, axis=-1, keepdims=True) * np.stack(
        [np.cos(angles), np.sin(angles)], -1
    )


def _clip_label(space: Space) -> str:
    return f"clip radius, r = {space.clip_radius:.3g}"


def _frame(axes: Axes, space: Space, points: Points) -> tuple[float, Any, dict[str, Any]]:
    """Draw the ball and the clip radius. Returns the half-width, the outline and legend entries."""
    handles = {}
    if space.c:
        extent = space.c**-0.5
        outline = draw.disk(space.c, ax=axes, linewidth=1.2, zorder=2)
        (handles["the ball's boundary"],) = axes.plot([], [], color="black", linewidth=1.2)
    else:
        extent, outline = 1.1 * np.abs(points).max() or 1.0, axes.patch
        axes.grid(visible=False)
        axes.spines[:].set_visible(True)
        axes.set(xlim=(-extent, extent), ylim=(-extent, extent), aspect="equal")
    if space.clip_radius is None:
        return extent, outline, handles
    angles, reach = np.linspace(0, 2 * np.pi, 361), space.reach(space.clip_radius)
    (circle,) = axes.plot(reach * np.cos(angles), reach * np.sin(angles), "--", c="0.2", lw=0.8)
    return extent, outline, handles | {_clip_label(space): circle}


def _regions(
    axes: Axes,
    space: Space,
    classify: Callable[[jax.Array], jax.Array],
    palette: np.ndarray,
    extent: float,
    outline: Any,
    handles: dict[str, Any],
) -> str:
    """Draw the decision regions of any head, by classifying a grid of points. Returns a caption."""
    from matplotlib.patches import Patch

    ticks = np.linspace(-extent, extent, GRID, dtype=np.float32)
    grid = np.stack(np.meshgrid(ticks, ticks), -1)
    norms = np.linalg.norm(grid, axis=-1, keepdims=True)
    if space.c:  # Move the grid's corners into the ball. The outline hides them later.
        grid = grid * np.minimum(1, np.float32(0.9999 * extent) / norms)
    is_few = len(palette) <= NAMED_CLASSES

    def ask(row: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        logits = classify(row)
        return logits.argmax(-1), logits if is_few else None

    winners, logits = jax.device_get(jax.lax.map(ask, space.features(grid)))
    reach = np.inf if space.clip_radius is None else space.reach(space.clip_radius)
    tint = np.where(norms <= reach, 0.3, 0.13)
    image = 1 - tint * (1 - palette[winners])
    axes.imshow(image, origin="lower", extent=[-extent, extent] * 2).set_clip_path(outline)
    handles["shade: the predicted class"] = Patch(color="0.7")
    if space.clip_radius is not None:
        handles["paler: beyond the clip radius"] = Patch(color="0.87")
    if not is_few:
        return " The background is the class that the head predicts."
    for logit, colour in zip(np.moveaxis(logits, -1, 0), palette, strict=True):
        if logit.min() < 0 < logit.max():
            line = axes.contour(ticks, ticks, logit, [0], colors=[colour], linewidths=0.9, zorder=1)
            line.set_clip_path(outline)
            (handles["line: a class's logit is 0"],) = axes.plot([], [], color="0.5", linewidth=0.9)
    return (
        " The background is the class that the head predicts. On each line one class's logit "
        "is zero: for a Poincaré or Lorentz head, this is its geodesic hyperplane."
    )
