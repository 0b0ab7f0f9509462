"""Hidden true values under factor analysers, at d r^2 operations for each row and component.

A true value is m + L z + u, with r standard normal factors z, and noise u of the variances v. With
p the inverse of v plus the row's error variances, or 0 at a missing cell, and e the row less m:

    z | x  ~  N(S L' (p e), S),    inverse(S) = I + L' diag(p) L
    true value | x, z  ~  N(m + (1 - h) e + h L z, diag(v h)),    h = 1 - v p

So only an r x r matrix is inverted (Woodbury's identity).
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mixtura.core.gaussians import Gaussians
from mixtura.core.moments import Moments
from mixtura.core.rows.base import Rows
from mixtura.core.rows.true_values import TrueValues, unpacked

# A block's arrays hold about this many floats for one component. Fewer would spend the time in
# Python, and more would leave the cache.
_BLOCK_CELLS = 1 << 17
_FEWEST_ROWS = 64


class _Factors(NamedTuple):
    """The posterior of some rows' factors under one component."""

    log_densities: np.ndarray  # (n,)
    offsets: np.ndarray  # e, (n, d)
    precisions: np.ndarray  # p, (n, d)
    means: np.ndarray  # (n, r)
    inverses: np.ndarray  # The lower triangle of -S, (r (r + 1) / 2, n)


class _Values(NamedTuple):
    """That of their true values, whose covariance is diag(v h) + diag(h) L S L' diag(h)."""

    shifts: np.ndarray  # The mean less m, (n, d)
    unknown: np.ndarray  # h, (n, d)
    spreads: np.ndarray  # S, (n, r, r)


class FactoredValues(TrueValues):
    """The diagonal `gaussians` hold m and v, and the `loadings` L are (K, d, r)."""

    def __init__(self, gaussians: Gaussians, loadings: np.ndarray, rows: Rows) -> None:
        self.loadings = loadings
        r = loadings.shape[2]
        self._standard = Gaussians.repaired(np.zeros((1, r)), np.ones((1, r)), "diag")
        gaps = np.isnan(rows.X)
        self._seen = (~gaps).astype(np.float64)
        self._filled = np.where(gaps, 0, rows.X)
        super().__init__(gaussians, rows)

    @staticmethod
    def block_height(d: int, r: int) -> int:
        """How many rows of d columns to take at once under r factors."""
        return max(_FEWEST_ROWS, _BLOCK_CELLS // (d + r * r))

    def _score(self) -> np.ndarray:
        return np.array([self._factors(k).log_densities for k in range(len(self.loadings))])

    def means(self) -> np.ndarray:
        return np.array([m + self._values(k).shifts for k, m in enumerate(self.gaussians.means)])

    def mean(self, shares: np.ndarray) -> np.ndarray:
        mean = shares.T @ self.gaussians.means
        for k, members in enumerate(map(np.flatnonzero, shares)):
            mean[members] += shares[k, members, None] * self._values(k, members).shifts
        return mean

    def within(self, shares: np.ndarray) -> np.ndarray:
        n, d = self.X.shape
        total = np.zeros((n, d, d))
        for k, loadings in enumerate(self.loadings):
            _, unknown, spreads = self._values(k)
            roots = unknown[..., None] * loadings
            total += roots @ (shares[k, :, None, None] * spreads) @ roots.mT
            noise = shares[k, :, None] * unknown * self.gaussians.variances[k]
            np.einsum("nii->ni", total)[:] += noise
        return total

    def moments(self, shares: np.ndarray, maps: np.ndarray) -> Moments:
        """The true values' expected diagonal moments, under weighted responsibilities (K, n).

        Their `extras` are `maps` (K, r, d) times the whole matrices of products about m.
        """
        count, d, r = self.loadings.shape
        sums, squares = np.zeros((2, count, d))
        crossed = np.zeros((count, r, d))
        for k, members in enumerate(map(np.flatnonzero, shares)):
            share, loadings = shares[k, members], self.loadings[k]
            shifts, unknown, spreads = self._values(k, members)
            spreads *= share[:, None, None]
            noise = self.gaussians.variances[k] * (share @ unknown)
            sums[k] = share @ shifts
            # The rows are summed first, so that the loadings are met once and not once a row.
            summed = (unknown**2).T @ spreads.reshape(-1, r * r)
            squares[k] = share @ shifts**2 + noise + np.vecdot(summed, _pairs(loadings, loadings))
            mapped = (unknown @ _pairs(maps[k].T, loadings)).reshape(-1, r, r) @ spreads
            summed = (unknown.T @ mapped.reshape(-1, r * r)).reshape(d, r, r)
            crossed[k] = (maps[k] @ shifts.T * share) @ shifts + maps[k] * noise
            crossed[k] += np.vecdot(summed, loadings[:, None]).T
        moments = Moments.about(self.gaussians.means, shares.sum(1), sums, squares)
        return replace(moments, extras=crossed)

    def _factors(self, k: int, at: slice | np.ndarray = slice(None)) -> _Factors:
        loadings, seen = self.loadings[k], self._seen[at]
        r = loadings.shape[1]
        totals = self.gaussians.variances[k] + (0 if self.errors is None else self.errors[at])
        precisions = seen / totals
        offsets = self._filled[at] - self.gaussians.means[k]
        pulls = offsets * precisions
        evidence = pulls @ loadings
        # Scoring the evidence under I + L' diag(p) L inverts that matrix for every row at once.
        added = (precisions @ _pairs(loadings, loadings)).reshape(-1, r, r)
        scores, inverses, means = self.backend.convolve(self._standard, evidence, added)
        explained = np.vecdot(evidence, means[0].T)
        constants = math.log(2 * math.pi) * (seen.sum(1) - r) + np.vecdot(seen, np.log(totals))
        log_densities = scores[0] + explained - (np.vecdot(pulls, offsets) + constants) / 2
        return _Factors(log_densities, offsets, precisions, means[0].T, inverses[0])

    def _values(self, k: int, at: slice | np.ndarray = slice(None)) -> _Values:
        factors = self._factors(k, at)
        known = self.gaussians.variances[k] * factors.precisions
        unknown = np.maximum(1 - known, 0)
        shifts = known * factors.offsets + unknown * (factors.means @ self.loadings[k].T)
        return _Values(shifts, unknown, -unpacked(factors.inverses.T))


def _pairs(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The outer product of each row of two (d, r) matrices, (d, r^2)."""
    return (left[:, :, None] * right[:, None]).reshape(len(left), -1)
