"""Signs that a fit is not at the best optimum, which cost less to look for than a better one.

A wrong optimum spends too few components on some rows, and too many on others. The first shows as
a component whose rows do not look Gaussian, and the second as two components that overlap. The
constants were chosen on draws of `benchmarks/mixtures/suite.py`, so that no wrong fit passed.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from mixtura._parallel import ordered_map
from mixtura.core.buffers import row_blocks, working_type
from mixtura.core.gaussians import Gaussians
from mixtura.core.start.halves import RowSet

# About the share of right fits that are searched on for nothing. Less lets wrong ones pass.
_FALSE_ALARMS = 0.002
# With fewer rows, nearly any shape passes the tests. It was set on 60 small real tables.
_FEW_ROWS = 60
# Rounds of the power method. An axis that joins two clusters is long, and is found at once.
_ROUNDS = 4
# EM draws the two halves of one cluster to within this squared Mahalanobis distance; and to within
# so much more for each column and row of the lighter, since few rows can be fitted as they lie.
_HALVES_DISTANCE = 4.0
_OVERFITTED = 40.0
_OVERFITTED_MEANS = 8.0
# The least eigenvalue of the correlations within clusters, under which they are far from round.
_THIN = 0.25
# What testing a cell costs, in multiply-adds.
_CELL_WORK = 20


def are_slanted(weights: np.ndarray, gaussians: Gaussians) -> bool:
    """Whether the clusters lie across the columns. k-means cuts such ones into Gaussian slices."""
    if gaussians.diagonal:
        return False
    pooled = np.einsum("k,kij->ij", weights, gaussians.full_covariances)
    deviations = np.sqrt(np.diagonal(pooled))
    return bool(np.linalg.eigvalsh(pooled / deviations / deviations[:, None])[0] < _THIN)


def overlap(gaussians: Gaussians, sets: Sequence[RowSet]) -> bool:
    """Whether two of the components, with these rows, are close enough to share a cluster."""
    sizes = np.array([len(rows) + 1 for rows, _ in sets])
    overfitted = _OVERFITTED_MEANS if gaussians.diagonal else _OVERFITTED
    close = gaussians.separations < _HALVES_DISTANCE + overfitted * gaussians.n_features / sizes
    return bool(close.sum() > len(sets))


def look_gaussian(
    gaussians: Gaussians,
    X: np.ndarray,
    sets: Sequence[RowSet],
    scale: np.ndarray,
    n_jobs: int | None = None,
) -> bool:
    """Whether each component's rows have a Gaussian's skewness and kurtosis.

    They are tested along each column; along their longest axis, in units of `scale` (d,); and along
    each whitened coordinate, where clusters show that a long axis hides in every column.
    """
    d = X.shape[1]
    whiteners = [np.empty((0, d))] * len(sets)
    if not gaussians.diagonal:
        whiteners = list(gaussians.each(gaussians.whiteners)[:, 1:] * scale)
    n_tests = 2 * len(sets) * (d + 1 + len(whiteners[0]))
    limit = -ndtri(_FALSE_ALARMS / (2 * n_tests))

    def pass_tests(block: slice) -> bool:
        return all(
            _departure(X.take(rows, 0), weights, scale, whitener) < limit
            for (rows, weights), whitener in zip(sets[block], whiteners[block], strict=True)
        )

    work = X.size // len(sets) * (_CELL_WORK + len(whiteners[0]))
    return all(ordered_map(pass_tests, row_blocks(len(sets), work, min_rows=1), n_jobs=n_jobs))


def shapes(offsets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each centred column's skewness and kurtosis, for `weights` that sum to 1.

    A constant column has a Gaussian's, which are 0 and 3.
    """
    squares = np.square(offsets)
    variances = weights @ squares
    constant = variances < 1e-20
    variances[constant] = 1
    skewness = weights @ (squares * offsets) / variances**1.5
    kurtosis = weights @ np.square(squares, out=squares) / variances**2
    return skewness, np.where(constant, 3, kurtosis)


def _departure(
    rows: np.ndarray, weights: np.ndarray, scale: np.ndarray, directions: np.ndarray
) -> float:
    """The largest of the tests' statistics, in standard errors."""
    weights = weights / weights.sum()
    n = 1 / float(weights @ weights) if len(rows) else 0
    if n < _FEW_ROWS:
        return math.inf
    # The rows' own precision will do, once an offset is gone that could swamp their mean's digits.
    dtype = working_type(rows)
    weights = weights.astype(dtype)
    columns = np.subtract(rows, rows[0], dtype=dtype)
    columns -= weights @ columns
    columns /= scale.astype(dtype)
    axis = np.cos(np.arange(len(scale), dtype=dtype))
    for _ in range(_ROUNDS):
        axis = (weights * (columns @ axis)) @ columns
        axis /= math.sqrt(axis @ axis) + 1e-30
    others = columns @ np.vstack([axis, directions], dtype=dtype).T
    skewness, kurtosis = np.hstack([shapes(columns, weights), shapes(others, weights)], dtype=float)
    return max(
        _skewness_score(np.abs(skewness).max(), n),
        _kurtosis_score(kurtosis.max(), n),
        -_kurtosis_score(kurtosis.min(), n),
    )


def _skewness_score(skewness: float, n: float) -> float:
    """A standard normal value, if the n rows are Gaussian (D'Agostino, 1970)."""
    standardised = skewness * math.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    tails = 3 * (n * n + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    w = math.sqrt(2 * (tails - 1)) - 1
    return math.asinh(standardised * math.sqrt((w - 1) / 2)) / math.sqrt(math.log(w) / 2)


def _kurtosis_score(kurtosis: float, n: float) -> float:
    """A standard normal value, if the n rows are Gaussian (Anscombe and Glynn, 1983)."""
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    standardised = (kurtosis - 3 * (n - 1) / (n + 1)) / math.sqrt(variance)
    skew = 6 * (n * n - 5 * n + 2) / ((n + 7) * (n + 9))
    skew *= math.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    degrees = 6 + 8 / skew * (2 / skew + math.sqrt(1 + 4 / skew**2))
    ratio = (1 - 2 / degrees) / max(1 + standardised * math.sqrt(2 / (degrees - 4)), 1e-9)
    return (1 - 2 / (9 * degrees) - ratio ** (1 / 3)) / math.sqrt(2 / (9 * degrees))
