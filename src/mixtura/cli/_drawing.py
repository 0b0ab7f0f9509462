"""The picture that ``mixtura plot`` draws."""

from collections.abc import Mapping, Sequence
from itertools import combinations, cycle

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import MaxNLocator

from mixtura._progress import Progress
from mixtura.cli._console import printable
from mixtura.cli._models import TableModel
from mixtura.core.families.elliptical import Elliptical
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.io.tables.chunks import Source

_MOST_ROWS = 20_000
_MOST_NUMBERED = 20
_RADIUS = 2.0
_BACKGROUND = (0.0, 0.0, 0.0, 1.0)


def uniform_sample(source: Source, progress: Progress) -> np.ndarray:
    """Some of the rows, in one pass: those with the smallest random keys."""
    rng, done = np.random.default_rng(0), 0
    rows, keys = np.empty((0, source.n_features)), np.empty(0)
    for more, _ in source.chunks():
        rows, keys = np.concatenate([rows, more]), np.concatenate([keys, rng.random(len(more))])
        kept = np.argpartition(keys, min(_MOST_ROWS, len(keys) - 1))[:_MOST_ROWS]
        rows, keys, done = rows[kept], keys[kept], done + len(more)
        progress("Reading rows", done, source.n_rows)
    return rows


def draw_model(
    model: TableModel,
    mixture: FiniteMixture[Elliptical],
    shown: Sequence[int],
    rows: np.ndarray | None,
) -> Figure:
    """A panel for each pair of the `shown` columns, and one for the selection if there was one."""
    scores = model.selection
    side = max(1, len(shown) - 1)
    size = 5.0 if side == 1 else 2.8
    figure = Figure(
        figsize=(size * side + 5 * bool(scores), size * side * 0.9), layout="constrained"
    )
    panels: FigureBase = figure
    if scores:
        panels, right = figure.subfigures(1, 2, width_ratios=[size * side, 5])  # type: ignore[misc]
        _selection(right.add_subplot(), *scores)
    colours = _colours(mixture.n_components)
    # The last is for the label -1.
    tints = None if rows is None else np.vstack([colours, _BACKGROUND])[mixture.predict(rows)]
    grid = panels.add_gridspec(side, side)
    if len(shown) == 1:
        axes = panels.add_subplot(grid[0, 0])
        _density(
            axes, mixture.marginal(shown), None if rows is None else rows[:, shown[0]], colours
        )
        axes.set_xlabel(printable(model.labels[shown[0]]), parse_math=False)
    for (i, x), (j, y) in combinations(enumerate(shown), 2):
        axes = panels.add_subplot(grid[j - 1, i])
        if rows is not None:
            area = float(np.clip(4000 / max(len(rows), 1), 1.5, 14))
            axes.scatter(rows[:, x], rows[:, y], area, tints, alpha=0.5, lw=0, rasterized=True)
        _ellipses(axes, mixture.marginal([x, y]), colours)
        if j == side:
            axes.set_xlabel(printable(model.labels[x]), parse_math=False)
        if i == 0:
            axes.set_ylabel(printable(model.labels[y]), parse_math=False)
    return figure


def _colours(count: int) -> np.ndarray:
    palette = colormaps["tab20"](np.r_[0:20:2, 1:20:2])
    return palette[np.arange(count) % len(palette)]


def _ellipses(axes: Axes, mixture: FiniteMixture[Elliptical], colours: np.ndarray) -> None:
    angles = np.linspace(0, 2 * np.pi, 91)
    circle = _RADIUS * np.array([np.cos(angles), np.sin(angles)])
    outlines = (
        mixture.family.gaussians.means[:, None]
        + (np.linalg.cholesky(mixture.family.gaussians.full_covariances) @ circle).mT
    )
    widths = 0.6 + 1.6 * np.sqrt(mixture.weights / mixture.weights.max())
    axes.add_collection(LineCollection(list(outlines), colors=colours[:, :3] * 0.7, lw=widths))
    axes.autoscale_view()
    if mixture.n_components <= _MOST_NUMBERED:
        for k, (x, y) in enumerate(mixture.family.gaussians.means):
            axes.text(x, y, str(k), ha="center", va="center", weight="bold", size=9)


def _density(
    axes: Axes, mixture: FiniteMixture[Elliptical], values: np.ndarray | None, colours: np.ndarray
) -> None:
    means, deviations = (
        mixture.family.gaussians.means[:, 0],
        np.sqrt(mixture.family.gaussians.full_covariances[:, 0, 0]),
    )
    # Points near every component, so that a narrow one is not stepped over.
    x = np.sort(
        (means + np.linspace(-4, 4, max(9, 1000 // len(means)) | 1)[:, None] * deviations).ravel()
    )
    curves = mixture.responsibilities(x[:, None]) * np.exp(mixture.log_density(x[:, None]))[:, None]
    if values is not None and np.isfinite(values).any():
        bins = int(np.clip(2 * np.sqrt(len(values)), 10, 100))
        axes.hist(values[np.isfinite(values)], bins, density=True, color="0.85")
    for curve, colour in zip(curves.T, colours, strict=False):
        axes.plot(x, curve, color=colour, lw=1.2)
    axes.plot(x, curves.sum(1), "k--", lw=1.2)
    axes.set_ylabel("density")


def _selection(axes: Axes, criterion: str, scores: Mapping[str, Sequence[object]]) -> None:
    sizes, kinds = np.array(scores["n_components"]), np.array(scores["covariance_type"])
    values = np.array(scores[criterion])
    for kind, marker in zip(dict.fromkeys(kinds), cycle("os^")):
        own = np.flatnonzero(kinds == kind)
        own = own[np.argsort(sizes[own])]
        axes.plot(sizes[own], values[own], marker=marker, ms=4, lw=1, label=kind)
    best = values.argmin()
    axes.plot(sizes[best], values[best], "o", ms=13, mfc="none", mec="k", label="chosen")
    axes.set(xlabel="components", ylabel=f"{criterion.upper()} (lower is better)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    for text in axes.legend(ncols=2, fontsize="small").get_texts():
        text.set_parse_math(False)
