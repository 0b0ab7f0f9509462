"""What a mixture's components are, in numbers and in words."""

import html
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mixtura._printable import printable
from mixtura.core.categories import values_of
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.marginals import Shares, Spread
from mixtura.core.schema import Schema

# What is printed. The frame has everything.
_MOST_COMPONENTS = 12
_MOST_COLUMNS = 20
_MOST_CATEGORIES = 6
_MOST_TRAITS = 3
_WIDTH = 100
_LONGEST_NAME = 32
# A column that separates less, as a shift of a third of a deviation does, is no trait.
_LEAST_SEPARATION = 0.12
_FIELDS = ("component", "share", "column", "category", "mean", "sd", "probability", "separation")


class Profile:
    """Each component's share, its columns' means and spreads or category shares, and its traits.

    Attributes
    ----------
    shares : array of shape (K,)
    columns : list of str
    separations : array of shape (K, d)
        Hellinger's distance, from 0 to 1, between a column in a component and in all the others.
    traits : list of list of str
        For each component, up to three columns that set it apart, such as "high income".
    """

    def __init__(self, mixture: FiniteMixture[Any], schema: Schema) -> None:
        count = mixture.n_components
        self._background = None if mixture.background is None else mixture.background.weight
        self._features = schema.features.columns
        self.shares = mixture.label_shares[:count].copy()
        self.columns = list(schema.names or (f"x{j + 1}" for j in range(mixture.n_features)))
        self.marginals = mixture.family.marginals(count)
        others = np.maximum(self.shares, 1e-300) * (1 - np.eye(count) if count > 1 else np.eye(1))
        self._rest = [each.pooled(others / others.sum(1)[:, None]) for each in self.marginals]
        pairs = zip(self.marginals, self._rest, strict=True)
        self.separations = np.column_stack([own.distances(rest) for own, rest in pairs])
        self.traits = [list(self._traits(k)) for k in range(count)]

    def ranked(self) -> list[int]:
        """The columns' positions, with those that separate the components best first."""
        return np.argsort(-(self.shares @ self.separations).round(6), kind="stable").tolist()

    def categories(self, j: int, most: int | None = None) -> dict[int, Any]:
        """A categorical column's values by their places: all, or the `most` telling."""
        own = self.marginals[j]
        values = dict(enumerate(values_of(own.values, self._features[j])))
        if most is None:
            return values
        if len(values) == 2:  # One share tells the other.
            return {1: values[1]}
        return {at: values[at] for at in sorted(np.argsort(-own.shares.max(0))[:most].tolist())}

    def to_dict(self) -> dict[str, list[Any]]:
        """The columns of `to_frame`, for any library of frames."""
        records = []
        for k, share in enumerate(self.shares.tolist()):
            for j, (name, own) in enumerate(zip(self.columns, self.marginals, strict=True)):
                if isinstance(own, Spread):
                    cells = [(None, float(own.means[k]), math.sqrt(own.variances[k]), math.nan)]
                else:
                    values, shares = self.categories(j).values(), own.shares[k].tolist()
                    pairs = zip(map(str, values), shares, strict=True)
                    cells = [(value, math.nan, math.nan, each) for value, each in pairs]  # type: ignore[misc]
                separation = float(self.separations[k, j])
                records += [(k, share, name, *each, separation) for each in cells]
        return dict(zip(_FIELDS, map(list, zip(*records, strict=True)), strict=True))

    def to_frame(self) -> Any:
        """A pandas frame with a row for each component and column, or category of a column."""
        import pandas as pd

        return pd.DataFrame(self.to_dict())

    def __repr__(self) -> str:
        shown, grid = self._grid()
        labels, *columns = (
            _padded(column, at > 0) for at, column in enumerate(zip(*grid, strict=True))
        )
        step = max(1, (_WIDTH - len(labels[0])) // (2 + max(len(each[0]) for each in columns)))
        blocks = [
            "\n".join(map("  ".join, zip(labels, *columns[start : start + step], strict=True)))
            for start in range(0, len(columns), step)
        ]
        lines = [f"component {k}: {', '.join(self.traits[k])}" for k in shown if self.traits[k]]
        notes = "\n".join(map(printable, lines + self._notes()))
        return "\n\n".join(filter(None, [*blocks, notes]))

    def _repr_html_(self) -> str:
        shown, (head, *body) = self._grid()
        body.insert(1, ["set apart by", *(", ".join(self.traits[k]) for k in shown)])

        def row(cells: list[str], tag: str) -> str:
            label, *rest = map(html.escape, cells)
            return f"<tr><th>{label}</th>{''.join(f'<{tag}>{c}</{tag}>' for c in rest)}</tr>"

        rows = "".join(row(cells, "td") for cells in body)
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._notes())
        return f"<table><thead>{row(head, 'th')}</thead><tbody>{rows}</tbody></table>{notes}"

    def _traits(self, k: int) -> Iterator[str]:
        least = max(_LEAST_SEPARATION, self.separations[k].max() / 3)
        for j in np.argsort(-self.separations[k], kind="stable")[:_MOST_TRAITS]:
            name, own, rest = self.columns[j], self.marginals[j], self._rest[j]
            if self.separations[k, j] < least:
                return
            if isinstance(own, Shares):
                yield f"{name} = {self.categories(j)[(own.shares[k] - rest.shares[k]).argmax()]}"
                continue
            shift = own.means[k] - rest.means[k]
            if 9 * shift**2 > max(own.variances[k], rest.variances[k]):
                yield f"{'high' if shift > 0 else 'low'} {name}"
            else:
                yield f"{'middling' if own.variances[k] < rest.variances[k] else 'varied'} {name}"

    def _grid(self) -> tuple[list[int], list[list[str]]]:
        """The components that are printed, and the table's cells."""
        shown = sorted(np.argsort(-self.shares, kind="stable")[:_MOST_COMPONENTS].tolist())
        grid = [
            ["component", *map(str, shown)],
            ["share", *(f"{self.shares[k]:.1%}" for k in shown)],
        ]
        for j in sorted(self.ranked()[:_MOST_COLUMNS]):
            name, own = self.columns[j], self.marginals[j]
            if isinstance(own, Spread):
                grid.append([name, *_spread_cells(own.means[shown], np.sqrt(own.variances[shown]))])
                continue
            for at, value in self.categories(j, _MOST_CATEGORIES).items():
                grid.append([f"{name} = {value}", *(f"{own.shares[k, at]:.0%}" for k in shown)])
        return shown, grid

    def _notes(self) -> list[str]:
        notes = [] if self._background is None else [f"background: {self._background:.1%}"]
        if (count := len(self.shares)) > _MOST_COMPONENTS:
            notes.append(f"These are the {_MOST_COMPONENTS} largest of {count} components.")
        if (count := len(self.columns)) > _MOST_COLUMNS:
            notes.append(f"These are the {_MOST_COLUMNS} most telling of {count} columns.")
        return notes


def _spread_cells(means: np.ndarray, deviations: np.ndarray) -> list[str]:
    """Means and deviations, to two digits of a typical deviation."""
    decimals = 1 - math.floor(math.log10(np.median(deviations) or 1))
    style = f".{max(decimals, 0)}f" if -8 < decimals < 8 else ".3g"
    return [f"{mean:z{style}} +- {sd:{style}}" for mean, sd in zip(means, deviations, strict=True)]


def _padded(cells: tuple[str, ...], right: bool) -> list[str]:
    texts = list(map(printable, cells))
    if not right:  # The middle of a long name goes, so that its category stays.
        half = _LONGEST_NAME // 2
        texts = [t if len(t) <= _LONGEST_NAME else f"{t[: half - 2]}..{t[-half:]}" for t in texts]
    width = max(map(len, texts))
    return [text.rjust(width) if right else text.ljust(width) for text in texts]
