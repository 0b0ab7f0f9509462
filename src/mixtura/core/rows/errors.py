"""Rows whose true values are hidden, by errors of measurement or by missing cells.

This is extreme deconvolution (Bovy, Hogg and Roweis, 2011). Under a component N(m, C), a row x
with the error covariance S has the density N(x; m, T), where T = C + S over the observed cells.
Its true value is Gaussian, with the mean m + C inverse(T) (x - m) and the covariance
C - C inverse(T) C.
"""

import math
from typing import NamedTuple

import numpy as np

from mixtura.core import covariance
from mixtura.core.gaussians import Gaussians
from mixtura.core.moments import Moments, scaled
from mixtura.core.rows.base import Rows

_CHECKED_CELLS = 1 << 18
# A block's inverses take about this many floats. Fewer would spend the time in Python, and more
# would leave the cache.
_BLOCK_CELLS = 1 << 19
# A multiple of every vector width, so that no lane is idle.
_STRIP = 64


class Deconvolved(NamedTuple):
    """The posterior of each row's true value: its mean, (n, d), and its covariance, (n, d, d)."""

    mean: np.ndarray
    covariance: np.ndarray


class TrueValues:
    """The posterior of a block of rows' true values under each of some Gaussians.

    Attributes
    ----------
    log_densities : array of shape (K, n)
        Of the observed cells.
    """

    def __init__(self, gaussians: Gaussians, rows: Rows) -> None:
        self.gaussians = gaussians
        self.X = rows.X
        errors = None if rows.errors is None else observed_errors(rows.X, rows.errors)
        found = rows.backend.convolve(gaussians, rows.X, errors)
        self.log_densities, self._inverses, self._pulls = found
        # Chunks of a file are not checked beforehand, since bad errors show here at no cost.
        if errors is not None and not (
            np.isfinite(self.log_densities).all() and (covariance.diagonals(errors) >= 0).all()
        ):
            check_errors(rows.X, errors)

    @staticmethod
    def block_height(k: int, d: int) -> int:
        """How many rows of d columns to take at once under k components."""
        return _STRIP * max(1, 2 * _BLOCK_CELLS // (_STRIP * k * (d + 1) * (d + 2)))

    @property
    def squared_distances(self) -> np.ndarray:
        """The squared Mahalanobis distance of the observed cells, (K, n)."""
        offsets = np.nan_to_num(self.X.T - self.gaussians.means[:, :, None])
        return np.maximum((offsets * self._pulls).sum(1), 0)

    def moments(
        self, shares: np.ndarray, diagonal: bool, scales: np.ndarray | None = None
    ) -> Moments:
        """The expected moments of the true values, under weighted responsibilities (K, n).

        With `scales` (K, n), each row's covariance is C / scale, and it is weighted by its scale.
        """
        spreads = self.gaussians.full_covariances
        masses = shares if scales is None else shares * scales
        weighted = self._pulls * masses[:, None]
        inner = weighted @ self._pulls.mT + _unpacked(np.vecdot(self._inverses, shares[:, None]))
        squares = spreads @ inner @ spreads + scaled(spreads, shares.sum(1))
        squares = covariance.diagonals(squares) if diagonal else (squares + squares.mT) / 2
        shifts = np.vecdot(spreads, weighted.sum(2)[:, None])
        return Moments.about(self.gaussians.means, masses.sum(1), shifts, squares)

    def means(self) -> np.ndarray:
        """Each true value's mean under each component, (K, n, d)."""
        return self.gaussians.means[:, None] + (self.gaussians.full_covariances @ self._pulls).mT

    def deconvolved(self, shares: np.ndarray) -> Deconvolved:
        """The posterior over all the components, given the responsibilities (K, n)."""
        means = self.means()
        mean = np.einsum("kn,knd->nd", shares, means)
        gaps = means - mean
        spreads = self.gaussians.full_covariances[:, None]
        within = spreads + spreads @ _unpacked(self._inverses.mT) @ spreads
        between = gaps[..., None] * gaps[..., None, :]
        return Deconvolved(mean, np.einsum("kn,knij->nij", shares, within + between))


def shaped_errors(cells: np.ndarray, d: int) -> np.ndarray:
    """Errors that came as a table's columns, as variances (n, d) or covariances (n, d, d)."""
    if cells.shape[1] not in (d, d * d):
        raise ValueError(
            f"errors must be {d} variances, or a {d} x {d} covariance, for each row, and not "
            f"{cells.shape[1]} values"
        )
    return cells if cells.shape[1] == d else cells.reshape(-1, d, d)


def observed_errors(X: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The errors with 0 wherever a cell is missing."""
    seen = ~np.isnan(X)
    if seen.all():
        return errors
    return np.where(seen if errors.ndim == 2 else seen[:, None] & seen[..., None], errors, 0)


def check_errors(X: np.ndarray, errors: np.ndarray) -> None:
    """Raise unless each row's errors are a covariance of its observed cells."""
    step = max(1, _CHECKED_CELLS // math.prod(errors.shape[1:]))
    for start in range(0, len(X), step):
        block = observed_errors(X[start : start + step], errors[start : start + step])
        variances = covariance.diagonals(block)
        wrong = ~((variances >= 0) & (variances < np.inf)).all(1)
        if block.ndim == 3 and not wrong.any():
            scales = np.sqrt(np.where(variances > 0, variances, 1))
            unit = np.nan_to_num(block / scales[:, None] / scales[..., None], nan=2)
            skew = np.abs(unit - unit.mT).max((1, 2)) > 1e-4
            wrong = skew | _indefinite(unit + 1e-4 * np.eye(X.shape[1]))
        if wrong.any():
            raise ValueError(
                f"the errors of row {start + wrong.argmax()} are not finite variances of at least "
                "0, or a symmetric, positive semi-definite matrix"
            )


def _indefinite(stack: np.ndarray) -> np.ndarray:
    try:
        np.linalg.cholesky(stack)  # Far quicker than the eigenvalues.
    except np.linalg.LinAlgError:
        return np.linalg.eigvalsh(stack)[:, 0] <= 0
    return np.zeros(len(stack), bool)


def _unpacked(packed: np.ndarray) -> np.ndarray:
    """Symmetric matrices, from their lower triangles along the last axis."""
    i, j = np.indices((math.isqrt(2 * packed.shape[-1]),) * 2)
    high = np.maximum(i, j)
    return packed[..., high * (high + 1) // 2 + np.minimum(i, j)]
