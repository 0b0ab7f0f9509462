"""Gaussians' log-densities and moments on rows with missing cells, as separate steps.

The backend fuses the two, which a family that is one factor of a product cannot use.
"""

from collections.abc import Callable
from functools import reduce
from operator import add

import numpy as np

from mixtura.core.backend import soft_moments
from mixtura.core.gaussians import Gaussians
from mixtura.core.moments import Moments
from mixtura.core.rows.base import Rows
from mixtura.core.rows.true_values import CorrelatedValues

_Found = tuple[np.ndarray, Callable[[np.ndarray], Moments]]

# The inverses of this many blocks are kept between the steps. More are made again.
_KEPT_BLOCKS = 8
# Components are taken together until their offsets have this many cells.
_CACHED_CELLS = 1 << 15


def with_gaps(gaussians: Gaussians, rows: Rows) -> _Found:
    """The log-densities (n, K), and the function from responsibilities to expected moments."""
    gaps = np.isnan(rows.X)
    if gaussians.diagonal:
        return independent(gaussians, rows.X, gaps)
    # Only an incomplete row inverts a matrix for each component.
    incomplete = gaps.any(1)
    whole, others = np.flatnonzero(~incomplete), np.flatnonzero(incomplete)
    height = CorrelatedValues.block_height(*gaussians.means.shape)
    blocks = np.split(others, range(height, len(others), height))
    X = rows.X[whole]
    densities = np.empty((gaussians.n_components, len(rows)))
    densities[:, whole] = gaussians.log_peaks[:, None] - rows.backend.half_distances(gaussians, X)
    kept = {}
    for number, at in enumerate(blocks):
        hidden = CorrelatedValues(gaussians, rows[at])
        densities[:, at] = hidden.log_densities
        if number < _KEPT_BLOCKS:
            kept[number] = hidden

    def moments(shares: np.ndarray) -> Moments:
        parts = (
            (kept.get(number) or CorrelatedValues(gaussians, rows[at])).moments(shares[at].T, False)
            for number, at in enumerate(blocks)
        )
        first = soft_moments(rows.backend, X, shares[whole], gaussians.means, False)
        return reduce(add, parts, first)

    return densities.T, moments


def independent(gaussians: Gaussians, X: np.ndarray, gaps: np.ndarray | None = None) -> _Found:
    """`with_gaps` for diagonal covariances, under which a missing cell just drops out."""
    variances = gaussians.variances
    columns = np.ascontiguousarray(X.T if gaps is None else np.where(gaps, 0, X).T, np.float64)
    seen = None if gaps is None else np.ascontiguousarray(~gaps.T, np.float64)
    step = max(1, _CACHED_CELLS // max(columns.size, 1))
    groups = [slice(start, start + step) for start in range(0, len(variances), step)]

    def offsets(group: slice) -> np.ndarray:
        means = gaussians.means[group, :, None]
        return columns - (means if seen is None else means * seen)

    volumes = np.log(2 * np.pi * variances)
    distances = np.vstack([(1 / variances[g, None] @ offsets(g) ** 2)[:, 0] for g in groups])
    distances += volumes.sum(1, keepdims=True) if seen is None else volumes @ seen

    def moments(shares: np.ndarray) -> Moments:
        sums, squares = np.empty((2, *variances.shape))
        for group in groups:
            own, weights = offsets(group), shares.T[group, None]
            sums[group] = np.vecdot(own, weights)
            squares[group] = np.vecdot(np.square(own, out=own), weights)
        if seen is not None:
            squares += (shares.T @ (1 - seen.T)) * variances
        return Moments.about(gaussians.means, shares.sum(0), sums, squares)

    return (-0.5 * distances).T, moments
