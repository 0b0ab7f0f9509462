"""The panels of a mixture's picture."""

from collections.abc import Callable, Sequence
from itertools import combinations, cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mixtura._printable import printable
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.marginals import Shares, Spread
from mixtura.core.profile import Profile
from mixtura.core.schema import Schema
from mixtura.models.flat.scores import Selection, ranking

_MOST_NUMBERED = 20
_MOST_CHARTED = 10
_MOST_CATEGORIES = 4
# The best pair of columns is looked for among this many.
_CANDIDATES = 8
_RADIUS = 2.0
_BACKGROUND = (0.0, 0.0, 0.0, 1.0)
# The limits of an axis leave out this share on each side, so that one wild value does not set them.
_TAIL = 0.005
_INCHES = 4.6


class Drawing:
    """A mixture, the positions of the columns that are `shown` if any are chosen, and some rows."""

    def __init__(
        self,
        mixture: FiniteMixture[Any],
        schema: Schema,
        shown: Sequence[int],
        rows: np.ndarray | None,
        selection: Selection | None,
    ) -> None:
        self.mixture, self.rows, self.selection = mixture, rows, selection
        self.profile = Profile(mixture, schema)
        self.names = [printable(name) for name in self.profile.columns]
        palette = colormaps["tab20"](np.r_[0:20:2, 1:20:2])
        self.colours = palette[np.arange(mixture.n_components) % len(palette)]
        elliptical = mixture.family.elliptical_columns(mixture.n_features)
        if others := [j for j in shown if j not in elliptical]:
            raise ValueError(f"column {self.names[others[0]]!r} is not Gaussian, so has no ellipse")
        self.shown = list(shown) or self._best(
            [j for j in self.profile.ranked() if j in elliptical]
        )

    def on(self, new_figure: Callable[..., Figure]) -> Figure:
        """A new figure with the panels side by side."""
        side = max(1, len(self.shown) - 1)
        panels: list[tuple[Callable[[FigureBase], None], float]] = []
        if len(self.names) > 1 or not self.shown:
            panels.append((self._chart, 1))
        if self.shown:
            panels.append((self._pairs if self.shown[1:] else self._density, max(1, 0.6 * side)))
        if self.selection:
            panels.append((self._scores, 0.9))
        widths = [width for _, width in panels]
        size = _INCHES * max(sum(widths), 1.3), _INCHES * max(1, *widths)
        figure = new_figure(figsize=size, layout="constrained")
        parts = figure.subfigures(1, len(panels), squeeze=False, width_ratios=widths)[0]
        for (draw, _), part in zip(panels, parts, strict=True):
            draw(part)
        return figure

    def _best(self, ranked: list[int]) -> list[int]:
        """The pair of columns in which the components overlap least."""

        def overlap(pair: tuple[int, int]) -> float:
            part = self.mixture.marginal(pair)
            squares = part.family.gaussians.separations
            return float(np.sqrt(part.weights) @ np.exp(-squares / 8) @ np.sqrt(part.weights))

        if len(ranked) < 2:
            return ranked
        return sorted(min(combinations(ranked[:_CANDIDATES], 2), key=overlap))

    def _chart(self, figure: FigureBase) -> None:
        """A line for each column of numbers, in its overall deviations, and for each category."""
        profile = self.profile
        weights = self.mixture.weights
        numbers, shares = [], []
        for j in profile.ranked()[:_MOST_CHARTED]:
            own = profile.marginals[j]
            if isinstance(own, Spread):
                whole = own.pooled(weights[None])
                unit = np.sqrt(whole.variances) + np.finfo(float).tiny
                places, spreads = (own.means - whole.means) / unit, np.sqrt(own.variances) / unit
                numbers.append((self.names[j], places, spreads))
            elif isinstance(own, Shares):
                for at, value in profile.categories(j, _MOST_CATEGORIES).items():
                    label = printable(f"{self.names[j]} = {value}")
                    shares.append((label, own.shares[:, at], np.zeros(len(weights))))
        groups = [lines for lines in (numbers, shares[: 2 * _MOST_CHARTED]) if lines]
        grid = figure.add_gridspec(len(groups), height_ratios=[len(each) + 1 for each in groups])
        heaviest = np.sort(np.argsort(-weights)[:_MOST_CHARTED])
        for number, lines in enumerate(groups):
            axes = figure.add_subplot(grid[number])
            self._dots(axes, lines, heaviest)
            if lines is numbers:
                axes.axvline(0, color="0.8", lw=1, zorder=0)
                axes.set_xlabel("mean and spread, in standard units")
            else:
                axes.set(xlim=(-0.03, 1.03), xlabel="share of the component's rows")
                axes.xaxis.set_major_formatter(PercentFormatter(1))
        handles = axes.get_legend_handles_labels()
        figure.legend(
            *handles,
            loc="outside upper center",
            ncols=min(len(heaviest), 5),
            fontsize="small",
            frameon=False,
            columnspacing=0.8,
            handletextpad=0,
        )

    def _dots(self, axes: Axes, lines: Sequence[Any], components: np.ndarray) -> None:
        labels, places, spreads = zip(*lines, strict=True)
        centres, reaches = np.array(places).T, np.array(spreads).T
        for at, k in enumerate(components):
            y = np.arange(len(lines)) + 0.7 * ((at + 0.5) / len(components) - 0.5)
            colour, label = self.colours[k], f"{k}: {self.profile.shares[k]:.0%}"
            axes.hlines(y, centres[k] - reaches[k], centres[k] + reaches[k], [colour], lw=1.2)
            axes.plot(centres[k], y, "o", color=colour, ms=4.5, label=label)
        for row in range(1, len(lines), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="0.95", lw=0, zorder=-1)
        short = [label if len(label) <= 28 else f"{label[:12]}..{label[-14:]}" for label in labels]
        axes.set_yticks(range(len(lines)), short, parse_math=False, size="small")
        axes.set_ylim(len(lines) - 0.5, -0.5)

    def _pairs(self, figure: FigureBase) -> None:
        rows, side = self.rows, len(self.shown) - 1
        # The last is for the label -1.
        colours = np.vstack([self.colours, _BACKGROUND])
        tints = None if rows is None else colours[self.mixture.predict(rows)]
        grid = figure.add_gridspec(side, side)
        for (i, x), (j, y) in combinations(enumerate(self.shown), 2):
            axes = figure.add_subplot(grid[j - 1, i])
            if rows is not None:
                area = float(np.clip(4000 / len(rows), 1.5, 14))
                axes.scatter(rows[:, x], rows[:, y], area, tints, alpha=0.5, lw=0, rasterized=True)
            self._ellipses(axes, self.mixture.marginal([x, y]))
            axes.set(xlim=self._limits(x), ylim=self._limits(y))
            if j == side:
                axes.set_xlabel(self.names[x], parse_math=False)
            if i == 0:
                axes.set_ylabel(self.names[y], parse_math=False)

    def _ellipses(self, axes: Axes, mixture: FiniteMixture[Any]) -> None:
        gaussians = mixture.family.gaussians
        angles = np.linspace(0, 2 * np.pi, 91)
        circle = _RADIUS * np.array([np.cos(angles), np.sin(angles)])
        roots = np.linalg.cholesky(gaussians.full_covariances)
        outlines = list(gaussians.means[:, None] + (roots @ circle).mT)
        widths = 0.6 + 1.6 * np.sqrt(mixture.weights / mixture.weights.max())
        axes.add_collection(LineCollection(outlines, colors=self.colours[:, :3] * 0.7, lw=widths))
        for k, (x, y) in enumerate(gaussians.means if len(outlines) <= _MOST_NUMBERED else ()):
            axes.text(x, y, str(k), ha="center", va="center", weight="bold", size=9, clip_on=True)

    def _limits(self, j: int) -> tuple[float, float]:
        values = np.empty(0) if self.rows is None else self.rows[:, j]
        values = values[np.isfinite(values)]
        if len(np.unique(values)) < 2:
            values = self.mixture.marginal([j]).sample(2000, 0)[0]
        # In a short table too, the most extreme value on each side has no say.
        tail = min(max(_TAIL, 1 / max(len(values) - 1, 1)), 0.05)
        low, high = np.quantile(values, [tail, 1 - tail])
        margin = 0.15 * ((high - low) or np.ptp(values) or 1)
        return float(low - margin), float(high + margin)

    def _density(self, figure: FigureBase) -> None:
        axes, [j] = figure.add_subplot(), self.shown
        mixture, limits = self.mixture.marginal([j]), self._limits(j)
        gaussians = mixture.family.gaussians
        if self.mixture.n_features == 1:  # Which allows for the share of an inflated value.
            mixture = self.mixture
        # Points near every component, so that a narrow one is not stepped over.
        near = gaussians.means + np.linspace(-3, 3, 25) * np.sqrt(gaussians.variances)
        x = np.union1d(np.linspace(*limits, 400), near.clip(*limits))[:, None]
        curves = mixture.responsibilities(x) * np.exp(mixture.log_density(x))[:, None]
        values = np.empty(0) if self.rows is None else self.rows[np.isfinite(self.rows[:, j]), j]
        if len(values):
            edges = _bins(values, *limits)
            heights = np.histogram(values, edges)[0] / len(values) / np.diff(edges)
            axes.bar(edges[:-1], heights, np.diff(edges), align="edge", color="0.85")
        for k, curve in enumerate(curves.T[: len(self.colours)]):
            label = f"{k}: {self.profile.shares[k]:.0%}"
            axes.plot(x, curve, color=self.colours[k], lw=1.5, label=label)
        axes.plot(x, curves.sum(1), "k--", lw=1.2)
        axes.set(xlim=limits, ylabel="density")
        axes.set_xlabel(self.names[j], parse_math=False)
        if len(self.colours) <= _MOST_CHARTED:
            axes.legend(fontsize="small", frameon=False)

    def _scores(self, figure: FigureBase) -> None:
        assert self.selection is not None
        criterion, scores = self.selection
        best = ranking(criterion, scores)[0]
        criterion = "bic" if criterion == "blrt" else criterion
        sizes, kinds = np.array(scores["n_components"]), np.array(scores["covariance_type"])
        values = np.array(scores[criterion])
        axes = figure.add_subplot()
        for kind, marker in zip(dict.fromkeys(kinds), cycle("os^")):
            own = np.flatnonzero(kinds == kind)
            own = own[np.argsort(sizes[own])]
            axes.plot(sizes[own], values[own], marker=marker, ms=4, lw=1, label=kind)
        axes.plot(sizes[best], values[best], "o", ms=13, mfc="none", mec="k", label="chosen")
        axes.set(xlabel="components", ylabel=f"{criterion.upper()} (lower is better)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        for text in axes.legend(ncols=2, fontsize="small").get_texts():
            text.set_parse_math(False)


def _bins(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Edges that give each bin as many steps of a rounded column, or it would look like a comb."""
    width = (high - low) / np.clip(2 * np.sqrt(len(values)), 10, 100)
    distinct = np.unique(values)
    step = np.diff(distinct).min(initial=high - low)
    width = step * max(1, round(width / step))
    first = distinct[0] - step / 2 + width * np.floor((low - distinct[0]) / width)
    return first + width * np.arange(np.ceil((high - first) / width) + 1)
