"""Checks on rows and weights, and the unit-free measures of columns that defaults rest on."""

import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from mixtura.core.held import held

_RELATIVE_FLOOR = 1e-6
_PROBED_ROWS = 4096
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
    # Imported here so that opening a model does not load the compiler.
    from mixtura._kernels.em.columns import add_columns
    from mixtura.core.buffers import read_only, row_blocks, working_type

    if (on_gpu := held(X)) is not None:
        state = on_gpu.column_sums(weights)
    else:
        state = np.zeros((4, X.shape[1]))
        for rows in row_blocks(len(X), 0):
            block = np.empty(0) if weights is None else weights[rows]
            add_columns(read_only(X[rows], working_type(X)), read_only(block, np.float64), state)
    origins, masses, sums, squares = state
    with np.errstate(invalid="ignore", over="ignore"):
        shifts = sums / masses
        return origins + shifts, np.maximum(squares / masses - shifts**2, 0)


def probe(X: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """A few thousand of the rows that have any weight, spread over the table."""
    rows = None if weights is None or weights.all() else np.flatnonzero(weights)
    n = len(X if rows is None else rows)
    picks = np.arange(min(n, _PROBED_ROWS))
    if n > _PROBED_ROWS:
        # One from each stretch of rows, at an offset that no period in the data can match.
        picks = picks * n // _PROBED_ROWS + (picks * _GOLDEN % 1 * (n // _PROBED_ROWS)).astype(int)
    return X[picks if rows is None else rows[picks]]


def default_floor(
    X: np.ndarray,
    weights: np.ndarray | None = None,
    moments: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    """The variance added to each column when none is given, (d,). `moments` saves a pass.

    It is a millionth of the column's variance, which gaps between clusters inflate, or if less,
    the variance of rounding to the spacing of its values where they lie closest, which they do not.
    """
    means, variances = moments or column_moments(X, weights)
    floor = _RELATIVE_FLOOR * variances
    for j, (values, _) in enumerate(_distinct_values(X, weights)):
        if (window := min(_WINDOW, len(values) - 1)) > 0:
            spacing = (values[window:] - values[:-window]).min() / window
            floor[j] = min(floor[j], spacing**2 / 12)
    # A constant column has no scale. The smallest of the others keeps a spherical floor small.
    varying = floor > 0
    floor[~varying] = floor[varying].min() if varying.any() else _RELATIVE_FLOOR
    return np.fmax(floor, (8 * np.finfo(np.float64).eps * means) ** 2)


def rounding_steps(X: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The step that each column is rounded to, or 0 for a column that is continuous, (d,).

    Repeating whole rows rounds nothing. So most of a column's values must be tied among distinct
    rows, or else recur and lie on a lattice.
    """
    rows = probe(X, weights)
    steps = np.zeros(X.shape[1])
    n_distinct = functools.cache(lambda: len(row_repeats(rows)))
    for j, (values, repeats) in enumerate(_distinct_values(rows, None)):
        # Counts of distinct values, given as weights, are ties too.
        tied = 2 * repeats[repeats > 1].sum() > repeats.sum()
        if len(values) > 1 and (tied or weights is not None):
            gaps = np.diff(values)
            step = np.median(np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]]))
            if step < 1.01 * gaps.min() or (tied and 2 * len(values) <= n_distinct()):
                steps[j] = step
    return steps


def row_repeats(rows: np.ndarray) -> np.ndarray:
    """How often each distinct row occurs."""
    whole_rows = np.dtype((np.void, rows.shape[1] * rows.itemsize))
    return np.unique(np.ascontiguousarray(rows).view(whole_rows), return_counts=True)[1]


def _distinct_values(
    X: np.ndarray, weights: np.ndarray | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for column in probe(X, weights).T:
        yield np.unique(column[~np.isnan(column)].astype(np.float64), return_counts=True)
