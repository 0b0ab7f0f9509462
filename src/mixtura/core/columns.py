"""Checks on rows and weights, and the unit-free measures of columns that defaults rest on."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from mixtura.core.backend import backend_for

_RELATIVE_FLOOR = 1e-6
_PROBED_ROWS = 4096
_PROBED_CELLS = 1 << 19
_GOLDEN = 0.6180339887498949
_WINDOW = 8


def as_rows(X: ArrayLike, n_features: int) -> np.ndarray:
    """X as a numeric (n, d) array with NaN for masked cells. A plain array is not copied."""
    try:
        rows = np.asarray(unmasked(X))
        if rows.dtype.kind == "O":
            rows = rows.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"X must be a table of numbers ({error})") from error
    if rows.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, not {rows.dtype}")
    if rows.ndim != 2 or rows.shape[1] != n_features:
        raise ValueError(f"X must have the shape (n, {n_features}), not {rows.shape}")
    return rows


def unmasked(X: ArrayLike) -> ArrayLike:
    """A masked array with NaN in its masked cells; anything else as it is."""
    if not isinstance(X, np.ma.MaskedArray):
        return X
    return np.ma.filled(X if X.dtype.kind == "f" else X.astype(np.float64), np.nan)


def check_weights(sample_weight: ArrayLike | None, n: int) -> np.ndarray | None:
    """The weights of n rows as float64, or None if there are none."""
    if sample_weight is None:
        return None
    try:
        weights = np.asarray(unmasked(sample_weight), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers ({error})") from error
    if weights.ndim == 0:
        weights = np.full(n, weights)
    if weights.shape != (n,):
        raise ValueError(
            f"sample_weight has the wrong length: its shape is {weights.shape}, for {n} rows"
        )
    for fault, rows in (("NaN", np.isnan(weights)), ("infinite", np.isinf(weights))):
        if rows.any():
            raise ValueError(f"sample_weight is {fault} in row {rows.argmax()}")
    if (weights < 0).any():
        raise ValueError(f"sample_weight is negative in row {(weights < 0).argmax()}")
    if n and not weights.any():
        raise ValueError("sample_weight is all zero: at least one weight must be positive")
    return weights


def column_moments(X: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and variance of each column's observed cells; NaN if it has none."""
    origins, masses, sums, squares = backend_for(X, None).column_sums(X, weights)
    with np.errstate(invalid="ignore", over="ignore"):
        shifts = sums / masses
        return origins + shifts, np.maximum(squares / masses - shifts**2, 0)


def probe(X: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """A few thousand of the rows that have any weight, spread over the table."""
    rows = None if weights is None or weights.all() else np.flatnonzero(weights)
    n = len(X if rows is None else rows)
    d = max(X.shape[1], 1)
    # Wide rows are fewer, but still enough to show which columns are collinear.
    size = min(_PROBED_ROWS, max(_PROBED_CELLS // d, 2 * d))
    picks = np.arange(min(n, size))
    if n > size:
        # One from each stretch of rows, at an offset that no period in the data can match.
        picks = picks * n // size + (picks * _GOLDEN % 1 * (n // size)).astype(int)
    return X[picks if rows is None else rows[picks]]


class Probe:
    """A few thousand of a table's rows, and what their sorted columns say of ties and spacings."""

    def __init__(self, X: np.ndarray, weights: np.ndarray | None) -> None:
        self.rows = probe(X, weights)
        self.weighted = weights is not None
        #: (d, n): each column's values in order, and then its missing cells.
        self.columns = np.array(self.rows.T, np.float64, order="C")
        self.columns.sort()

    def recurring(self, times: int) -> np.ndarray:
        """The columns in which some value occurs at least so many times, (d,)."""
        return (self.columns[:, times - 1 :] == self.columns[:, : 1 - times]).any(1)

    @cached_property
    def row_repeats(self) -> np.ndarray:
        """How often each distinct row occurs."""
        if (self._distinct[1] == len(self.rows)).any():
            return np.ones(len(self.rows), np.intp)
        return row_repeats(self.rows)

    def floor(self, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """The variance added to each column when none is given, (d,), from the columns' moments.

        It is a millionth of the column's variance, which gaps between clusters inflate, or if less,
        the variance of rounding to the spacing of its values where they lie closest, which they do
        not.
        """
        values, counts = self._distinct
        spacings = np.fmin.reduce(values[:, _WINDOW:] - values[:, :-_WINDOW], 1, initial=np.inf)
        spacings /= _WINDOW
        for j in np.flatnonzero((counts > 1) & (counts <= _WINDOW)):
            spacings[j] = (values[j, counts[j] - 1] - values[j, 0]) / (counts[j] - 1)
        floor = np.minimum(_RELATIVE_FLOOR * variances, spacings**2 / 12)
        # A constant column has no scale. The smallest of the others keeps a spherical floor small.
        varying = floor > 0
        floor[~varying] = floor[varying].min() if varying.any() else _RELATIVE_FLOOR
        return np.fmax(floor, (8 * np.finfo(np.float64).eps * means) ** 2)

    @cached_property
    def rounding_steps(self) -> np.ndarray:
        """The step that each column is rounded to, or 0 for a column that is continuous, (d,).

        Repeating whole rows rounds nothing. So most of a column's values must be tied among
        distinct rows, or else recur and lie on a lattice.
        """
        values, counts = self._distinct
        same = self.columns[:, 1:] == self.columns[:, :-1]
        # A run of m equal cells has m - 1 equal neighbours, and one beginning.
        beginnings = same[:, :1].sum(1) + (same[:, 1:] > same[:, :-1]).sum(1)
        repeats = same.sum(1)
        tied = 2 * (repeats + beginnings) > counts + repeats
        steps = np.zeros(len(values))
        # Counts of distinct values, given as weights, are ties too.
        for j in np.flatnonzero((counts > 1) & (tied | self.weighted)):
            gaps = np.diff(values[j, : counts[j]])
            nearest = np.minimum(np.append(gaps[0], gaps), np.append(gaps, gaps[-1]))
            step = np.median(nearest)
            if step < 1.01 * gaps.min() or (tied[j] and 2 * counts[j] <= len(self.row_repeats)):
                steps[j] = step
        return steps

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's distinct values and then NaN, (d, n), and how many they are, (d,)."""
        values = self.columns
        repeated = values[:, 1:] == values[:, :-1]
        if repeated.any():
            values = values.copy()
            values[:, 1:][repeated] = np.nan
            values.sort()
        return values, np.count_nonzero(values == values, axis=1)


def row_repeats(rows: np.ndarray) -> np.ndarray:
    """How often each distinct row occurs."""
    whole_rows = np.dtype((np.void, rows.shape[1] * rows.itemsize))
    return np.unique(np.ascontiguousarray(rows).view(whole_rows), return_counts=True)[1]
