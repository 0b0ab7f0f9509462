"""Extreme deconvolution (Bovy, Hogg and Roweis, 2011): rows measured with known errors.

After its d values, a row holds its d error variances, or the d x d entries of its error covariance.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixtura._kernels.em.noisy import sweep
from mixtura._kernels.vectors.strips import STRIP_BYTES
from mixtura._memory import aligned
from mixtura._parallel import map_reduce, ordered_map
from mixtura.core import covariance
from mixtura.core.buffers import frozen
from mixtura.core.em.m_step import Finder, MStep
from mixtura.core.kinds.extended import normalised, weighted_rows
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments, scaled
from mixtura.core.scorer import reject_unscored

_HEIGHT = STRIP_BYTES // 8
_BLOCK_CELLS = 1 << 18


class Deconvolved(NamedTuple):
    """The posterior of each row's true value: its mean, (n, d), and its covariance, (n, d, d)."""

    mean: np.ndarray
    covariance: np.ndarray


@dataclass(frozen=True, eq=False)
class NoisyStep(MStep):
    """Its moments are those of the true values."""

    def expect(
        self, mixture: Mixture, X: np.ndarray, weights: np.ndarray | None, n_jobs: int | None = None
    ) -> Moments:
        (X, masses), spreads = weighted_rows(X, weights), frozen(mixture.full_covariances)

        def sums(rows: slice) -> np.ndarray:
            densities, shares, inverses, pulls = _posterior(mixture, X[rows])
            shares *= masses[rows]
            weighted = pulls * shares[:, None]
            squares = weighted @ pulls.mT + _unpacked(np.vecdot(inverses, shares[:, None]))
            likelihoods = np.full(len(shares), masses[rows] @ densities)
            return np.column_stack(
                [likelihoods, shares.sum(1), weighted.sum(2), squares.reshape(len(shares), -1)]
            )

        total, d = map_reduce(sums, _blocks(mixture, len(X)), n_jobs=n_jobs), mixture.n_features
        counts, pulls, squares = total[:, 1], total[:, 2 : 2 + d], total[:, 2 + d :]
        squares = spreads @ squares.reshape(spreads.shape) @ spreads + scaled(spreads, counts)
        squares = covariance.diagonals(squares) if self.diagonal else (squares + squares.mT) / 2
        shifts = np.vecdot(spreads, pulls[:, None])
        return Moments.about(mixture.means, counts, shifts, squares, total[0, 0])

    def starts(self, find: Finder, X: np.ndarray, weights: np.ndarray | None) -> list[Mixture]:
        """For all the rows, and for the well measured: wild errors look like a wide cluster."""
        found, masses = find(weights), np.ones(len(X)) if weights is None else weights
        variances = covariance.diagonals(_errors(X, found.n_features)).astype(np.float64)
        sizes = variances @ (1 / np.maximum(masses @ variances / masses.sum(), 1e-300))
        typical = np.quantile(sizes, 0.5, weights=masses, method="inverted_cdf") + 1e-12
        return [found, find(masses * (typical / (typical + sizes)) ** 2)]


def deconvolve(mixture: Mixture, X: np.ndarray, n_jobs: int | None) -> Deconvolved:
    """The posterior of each row's true value."""
    spreads = mixture.full_covariances

    def block(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        _, shares, inverses, pulls = _posterior(mixture, X[rows])
        means = mixture.means[:, None] + (spreads @ pulls).mT
        mean = np.einsum("kn,knd->nd", shares, means)
        gaps, own = means - mean, spreads[:, None]
        each = own + own @ _unpacked(inverses.mT) @ own + gaps[..., None] * gaps[..., None, :]
        return mean, np.einsum("kn,knij->nij", shares, each)

    parts = ordered_map(block, _blocks(mixture, len(X)), n_jobs=n_jobs)
    return Deconvolved(*map(np.concatenate, zip(*parts, strict=True)))


def check_errors(X: np.ndarray, d: int) -> None:
    """Raise unless each row's errors are a covariance of its observed cells."""
    if X.shape[1] - d not in (d, d * d):
        raise ValueError(
            f"errors must be {d} variances, or a {d} x {d} covariance, for each row, and not "
            f"{X.shape[1] - d} values"
        )
    for start in range(0, len(X), step := max(1, _BLOCK_CELLS // X.shape[1])):
        errors = _errors(X[start : start + step], d)
        variances = covariance.diagonals(errors)
        wrong = ~((variances >= 0) & (variances < np.inf)).all(1)
        if errors.ndim == 3 and not wrong.any():
            scales = np.sqrt(np.where(variances > 0, variances, 1))
            unit = np.nan_to_num(errors / scales[:, None] / scales[..., None], nan=2)
            skew = np.abs(unit - unit.mT).max((1, 2)) > 1e-4
            wrong = skew | _indefinite(unit + 1e-4 * np.eye(d))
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


def _errors(X: np.ndarray, d: int) -> np.ndarray:
    """As a stack, with 0 where a cell is missing."""
    seen, errors = ~np.isnan(X[:, :d]), X[:, d:]
    if errors.shape[1] == d:
        return np.where(seen, errors, 0)
    return np.where(seen[:, None] & seen[..., None], errors.reshape(-1, d, d), 0)


def _blocks(mixture: Mixture, n: int) -> list[slice]:
    count, d = mixture.means.shape
    height = _HEIGHT * max(1, 2 * _BLOCK_CELLS // (_HEIGHT * count * (d + 1) * (d + 2)))
    return [slice(start, start + height) for start in range(0, max(n, 1), height)]


def _posterior(mixture: Mixture, X: np.ndarray) -> tuple[np.ndarray, ...]:
    """Log-densities (n,), shares (K, n), and what `sweep` gives: (K, P, n) and (K, d, n)."""
    (count, d), n = mixture.means.shape, len(X)
    (i, j), errors, seen = np.tril_indices(d), _errors(X, d), ~np.isnan(X[:, :d])
    cells = aligned((2 * d + len(i), -(-n // _HEIGHT) * _HEIGHT), np.float64)
    cells[:d, :n], cells[d : 2 * d, :n] = np.where(seen, X[:, :d], 0).T, seen.T
    if errors.ndim == 2:
        cells[2 * d + np.flatnonzero(i == j), :n] = errors.T
    else:
        cells[2 * d :, :n] = errors[:, i, j].T
    out = np.empty((count, len(i) + d + 1, cells.shape[1]))
    space = aligned((out.shape[1], _HEIGHT), np.float64)
    sweep(cells, mixture.means, frozen(mixture.full_covariances), space, out)
    scores = (out[:, -1, :n] - math.log(2 * math.pi) * seen.sum(1)) / 2
    densities, shares = normalised(scores + mixture._log_weights[:, None])
    if not (np.isfinite(densities).all() and (cells[2 * d :][i == j] >= 0).all()):
        check_errors(X, d)
        reject_unscored(X[:, :d], densities)
    return densities, shares, out[:, : len(i), :n], out[:, len(i) : -1, :n]


def _unpacked(packed: np.ndarray) -> np.ndarray:
    """Symmetric matrices, from their lower triangles along the last axis."""
    d = math.isqrt(2 * packed.shape[-1])
    places, (i, j) = np.zeros((d, d), np.intp), np.tril_indices(d)
    places[i, j] = places[j, i] = np.arange(len(i))
    return packed[..., places]
