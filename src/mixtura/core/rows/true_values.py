"""Rows whose true values are hidden, by errors of measurement or by missing cells.

This is extreme deconvolution (Bovy, Hogg and Roweis, 2011). Under a component N(m, C), a row x
with the error covariance S has the density N(x; m, T), where T = C + S over the observed cells.
Its true value is Gaussian, with the mean m + C inverse(T) (x - m) and the covariance
C - C inverse(T) C.

The subclasses differ in what they know of T, which decides what a row of d columns costs.
"""

import math
from abc import ABC, abstractmethod
from typing import Literal

import numpy as np

from mixtura.core import covariance
from mixtura.core.gaussians import Gaussians
from mixtura.core.moments import Moments, scaled
from mixtura.core.rows.base import Rows
from mixtura.core.rows.errors import check_errors, observed_errors

# A block's inverses take about this many floats. Fewer would spend the time in Python, and more
# would leave the cache.
_BLOCK_CELLS = 1 << 19
# The same for the offsets of uncorrelated columns, of which several arrays are held at once.
_BLOCK_OFFSETS = 1 << 16
# A multiple of every vector width, so that no lane is idle.
_STRIP = 64
# With fewer rows in a block, adding up the blocks' moments would take much of the time.
_FEWEST_ROWS = 8


class TrueValues(ABC):
    """The posterior of a block of rows' true values under each of some Gaussians.

    Attributes
    ----------
    log_densities : array of shape (K, n)
        Of the observed cells.
    """

    def __init__(self, gaussians: Gaussians, rows: Rows) -> None:
        self.gaussians = gaussians
        self.X = rows.X
        self.backend = rows.backend
        self.errors = None if rows.errors is None else observed_errors(rows.X, rows.errors)
        with np.errstate(all="ignore"):
            self.log_densities = self._score()
        # Chunks of a file are not checked beforehand, since bad errors show here at no cost.
        if self.errors is not None and not (
            np.isfinite(self.log_densities).all() and (covariance.diagonals(self.errors) >= 0).all()
        ):
            check_errors(rows.X, self.errors)

    @abstractmethod
    def _score(self) -> np.ndarray:
        """Return the log-densities, and keep whatever the other methods need."""

    @abstractmethod
    def means(self) -> np.ndarray:
        """Each true value's mean under each component, (K, n, d)."""

    @abstractmethod
    def within(self, shares: np.ndarray) -> np.ndarray:
        """Each true value's covariance, averaged under the responsibilities (K, n): (n, d, d)."""

    def mean(self, shares: np.ndarray) -> np.ndarray:
        """Each true value's mean over all the components, (n, d)."""
        return np.einsum("kn,knd->nd", shares, self.means())

    def covariance(self, shares: np.ndarray) -> np.ndarray:
        """Its covariance: that within the components, plus that between them."""
        gaps = (self.means() - self.mean(shares)) * np.sqrt(shares)[..., None]
        gaps = gaps.swapaxes(0, 1)
        return self.within(shares) + gaps.mT @ gaps


class CorrelatedValues(TrueValues):
    """For any T, at d^3 operations for each row and component."""

    @staticmethod
    def block_height(k: int, d: int) -> int:
        """How many rows of d columns to take at once under k components."""
        return _STRIP * max(1, 2 * _BLOCK_CELLS // (_STRIP * k * (d + 1) * (d + 2)))

    def _score(self) -> np.ndarray:
        found = self.backend.convolve(self.gaussians, self.X, self.errors)
        log_densities, self._inverses, self._pulls = found
        return log_densities

    def moments(self, shares: np.ndarray, diagonal: bool) -> Moments:
        """The expected moments of the true values, under weighted responsibilities (K, n)."""
        spreads = self.gaussians.full_covariances
        weighted = self._pulls * shares[:, None]
        inner = weighted @ self._pulls.mT + unpacked(np.vecdot(self._inverses, shares[:, None]))
        squares = spreads @ inner @ spreads + scaled(spreads, shares.sum(1))
        squares = covariance.diagonals(squares) if diagonal else (squares + squares.mT) / 2
        shifts = np.vecdot(spreads, weighted.sum(2)[:, None])
        return Moments.about(self.gaussians.means, shares.sum(1), shifts, squares)

    def means(self) -> np.ndarray:
        return self.gaussians.means[:, None] + (self.gaussians.full_covariances @ self._pulls).mT

    def within(self, shares: np.ndarray) -> np.ndarray:
        spreads = self.gaussians.full_covariances[:, None]
        each = spreads + spreads @ unpacked(self._inverses.mT) @ spreads
        return np.einsum("kn,knij->nij", shares, each)


class UncorrelatedValues(TrueValues):
    """For a diagonal T, under which each cell stands alone: d operations."""

    @staticmethod
    def block_height(k: int, d: int) -> int:
        """How many rows of d columns to take at once under k components."""
        return max(_FEWEST_ROWS, _BLOCK_OFFSETS // (k * d))

    def _score(self) -> np.ndarray:
        # The arrays are (K, d, n), and NumPy is quickest with the longer side along the memory.
        order: Literal["C", "F"] = "C" if len(self.X) > self.X.shape[1] else "F"
        gaps = np.isnan(self.X).T
        seen = np.array(~gaps, np.float64, order=order)
        columns = np.array(np.where(gaps, 0, self.X.T), np.float64, order=order)
        totals = self._variances = self.gaussians.variances[:, :, None]
        if self.errors is not None:
            totals = totals + np.array(self.errors.T, np.float64, order=order)
        self._precisions = seen / totals
        offsets = columns - self.gaussians.means[:, :, None]
        self._pulls = offsets * self._precisions
        squared_distances = np.einsum("kdn,kdn->kn", offsets, self._pulls)
        volumes = np.einsum("kdn,dn->kn", np.log(totals), seen)
        return (squared_distances + volumes + math.log(2 * math.pi) * seen.sum(0)) / -2

    def moments(self, shares: np.ndarray, diagonal: bool) -> Moments:
        """As for `CorrelatedValues`. They are always diagonal."""
        variances = self.gaussians.variances
        shifts = variances * (self._pulls @ shares[..., None])[..., 0]
        inner = self._pulls**2 @ shares[..., None] - self._precisions @ shares[..., None]
        squares = variances * (variances * inner[..., 0] + shares.sum(1, keepdims=True))
        return Moments.about(self.gaussians.means, shares.sum(1), shifts, squares)

    def means(self) -> np.ndarray:
        return self.gaussians.means[:, None] + (self._variances * self._pulls).mT

    def within(self, shares: np.ndarray) -> np.ndarray:
        each = self._variances * np.maximum(1 - self._variances * self._precisions, 0)
        return np.einsum("kn,kdn->nd", shares, each)[:, None] * np.eye(self.X.shape[1])


def unpacked(packed: np.ndarray) -> np.ndarray:
    """Symmetric matrices, from their lower triangles along the last axis."""
    i, j = np.indices((math.isqrt(2 * packed.shape[-1]),) * 2)
    high = np.maximum(i, j)
    return packed[..., high * (high + 1) // 2 + np.minimum(i, j)]
