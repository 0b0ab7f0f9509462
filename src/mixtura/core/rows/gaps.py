"""Gaussians' log-densities and moments on rows with missing cells, as separate steps.

The backend fuses the two, which a family that is one factor of a product cannot use.
"""

from collections.abc import Callable

import numpy as np

from mixtura.core.backend import soft_moments
from mixtura.core.gaussians import Gaussians
from mixtura.core.moments import Moments
from mixtura.core.rows.base import Rows

_Found = tuple[np.ndarray, Callable[[np.ndarray], Moments]]

# Components are taken together until their offsets have this many cells.
_CACHED_CELLS = 1 << 15


class Observed:
    """What Gaussians make of the cells that some rows have.

    Attributes
    ----------
    log_peaks, half_distances : array that broadcasts to (K, n)
        A log-density is the first less the second.
    """

    def __init__(self, gaussians: Gaussians, rows: Rows) -> None:
        self._gaussians = gaussians
        self._backend = backend = rows.backend
        self._X = X = rows.X
        gaps = np.isnan(X)
        self._incomplete = incomplete = gaps.any(1) if gaps.any() else None
        if incomplete is None:
            self.log_peaks = gaussians.log_peaks[:, None]
            self.half_distances = backend.half_distances(gaussians, X)
            return
        scores = np.empty((2, gaussians.n_components, len(X)))
        self.log_peaks, self.half_distances = scores
        self.log_peaks[:] = gaussians.log_peaks[:, None]
        self.half_distances[:, ~incomplete] = backend.half_distances(gaussians, X[~incomplete])
        scores[:, :, incomplete] = backend.incomplete_scores(gaussians, X[incomplete])

    def moments(self, shares: np.ndarray, scales: np.ndarray | None = None) -> Moments:
        """The expected moments. The arguments (n, K) are as for `Backend.incomplete_moments`."""
        gaussians, backend, X = self._gaussians, self._backend, self._X
        masses = shares if scales is None else shares * scales
        if (incomplete := self._incomplete) is None:
            return soft_moments(backend, X, masses, gaussians.means, gaussians.diagonal)
        whole = ~incomplete
        first = soft_moments(backend, X[whole], masses[whole], gaussians.means, gaussians.diagonal)
        scales = np.ones_like(shares) if scales is None else scales
        parts = (each[incomplete] for each in (X, shares, scales))
        return first + backend.incomplete_moments(gaussians, *parts)


def independent(gaussians: Gaussians, X: np.ndarray) -> _Found:
    """The log-densities (n, K), and the function from responsibilities to expected moments.

    The covariances are diagonal, so a missing cell just drops out.
    """
    gaps = np.isnan(X) if np.isnan(X).any() else None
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
