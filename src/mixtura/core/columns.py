"""Checks on rows and weights, and the unit-free measures of columns that defaults rest on."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_RELATIVE_FLOOR = 1e-6
_PROBED_ROWS = 4096
_WINDOW = 8


def as_rows(X: Any, n_features: int) -> np.ndarray:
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


def unmasked(X: Any) -> Any:
    """A masked array with NaN in its masked cells; anything else as it is."""
    if not isinstance(X, np.ma.MaskedArray):
        return X
    return (X if X.dtype.kind == "f" else X.astype(np.float64)).filled(np.nan)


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
    from mixtura._kernels.columns import add_columns
    from mixtura.core.buffers import frozen, row_blocks, working_type

    state = np.zeros((4, X.shape[1]))
    for rows in row_blocks(len(X), 0):
        block = np.empty(0) if weights is None else weights[rows]
        add_columns(frozen(X[rows], working_type(X)), frozen(block, np.float64), state)
    origins, masses, sums, squares = state
    with np.errstate(invalid="ignore", over="ignore"):
        shifts = sums / masses
        return origins + shifts, np.maximum(squares / masses - shifts**2, 0)


def resolutions(X: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The spacing of each column's distinct values where they lie closest; inf if it has one.

    That is the step of a rounded column, and far below the tightest cluster's width otherwise.
    """
    if weights is not None and not weights.all():
        rows = np.flatnonzero(weights)
        probe = X[rows[:: -(-len(rows) // _PROBED_ROWS)]]
    else:
        probe = X[:: -(-len(X) // _PROBED_ROWS)]
    steps = np.full(X.shape[1], np.inf)
    for j, column in enumerate(probe.T):
        values = np.unique(column[~np.isnan(column)]).astype(np.float64)
        window = min(_WINDOW, len(values) - 1)
        if window > 0:
            steps[j] = (values[window:] - values[:-window]).min() / window
    return steps


def default_floor(X: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The variance added to each column when none is given, (d,).

    It is a millionth of the column's variance, which gaps between clusters inflate, or if less,
    the variance of rounding to the column's resolution, which they do not.
    """
    means, variances = column_moments(X, weights)
    floor = np.minimum(_RELATIVE_FLOOR * variances, resolutions(X, weights) ** 2 / 12)
    # A constant column has no scale. The smallest of the others keeps a spherical floor small.
    varying = floor > 0
    floor[~varying] = floor[varying].min() if varying.any() else _RELATIVE_FLOOR
    return np.fmax(floor, (8 * np.finfo(np.float64).eps * means) ** 2)
