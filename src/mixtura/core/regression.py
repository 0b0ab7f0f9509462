"""Regression by conditioning: a mixture's other columns, given some, for many rows at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixtura._checks import Seed, check_count, generator
from mixtura.core.backend import cpu_backend
from mixtura.core.gaussians import Gaussians

_BLOCK_CELLS = 1 << 19


@dataclass(frozen=True)
class _Block:
    """The conditional mixtures of b rows. Only their weights and means differ from row to row."""

    rows: np.ndarray
    shares: np.ndarray  # (b, K)
    means: np.ndarray  # (b, K, r)
    roots: np.ndarray  # (K, r, r), or (K, r) if diagonal

    def mean(self) -> np.ndarray:
        return (self.shares[:, None] @ self.means)[:, 0]

    def deviations(self) -> np.ndarray:
        return self.means - self.mean()[:, None]


class Regression:
    """The distribution of a mixture's r other columns for each of n rows. See `Mixture.regress`.

    Each result is float64, and is computed when it is first used, a block of rows at a time.

    Attributes
    ----------
    columns : array of shape (r,)
        The positions in the mixture of the columns that are predicted.
    """

    def __init__(
        self,
        weights: np.ndarray,
        gaussians: Gaussians,
        X: np.ndarray,
        given: np.ndarray,
        n_jobs: int | None,
    ) -> None:
        self.columns = np.setdiff1d(np.arange(gaussians.n_features), given)
        if not self.columns.size:
            raise ValueError("conditioning on every column leaves none")
        if np.isinf(X).any():
            row, column = np.argwhere(np.isinf(X))[0]
            raise ValueError(f"X[{row}, {column}] is infinite")
        # A copy, since the results come later, when the caller may have reused the array.
        self._X = X.copy()
        self._weights = weights
        self._gaussians = gaussians
        self._given = given
        self._n_jobs = n_jobs

    @cached_property
    def mean(self) -> np.ndarray:
        """Each row's mean, (n, r): the prediction with the least squared error."""
        result = np.empty((len(self._X), len(self.columns)))
        for block in self._blocks():
            result[block.rows] = block.mean()
        return result

    @cached_property
    def variance(self) -> np.ndarray:
        """The diagonals of `covariance`, (n, r)."""
        result = np.empty((len(self._X), len(self.columns)))
        for block in self._blocks():
            within = block.roots**2 if block.roots.ndim == 2 else (block.roots**2).sum(2)
            result[block.rows] = (block.shares[:, None] @ (within + block.deviations() ** 2))[:, 0]
        return result

    @cached_property
    def covariance(self) -> np.ndarray:
        """Each row's covariance, (n, r, r): that within the components plus that between them."""
        r = len(self.columns)
        result = np.empty((len(self._X), r, r))
        for block in self._blocks(r * r):
            spread = block.deviations() * np.sqrt(block.shares)[:, :, None]
            roots = block.roots
            total = spread.mT @ spread
            if roots.ndim == 2:
                total[:, range(r), range(r)] += block.shares @ roots**2
            else:
                total += np.tensordot(block.shares, roots @ roots.mT, 1)
            result[block.rows] = total
        return result

    def sample(self, n_draws: int | None = None, random_state: Seed = None) -> np.ndarray:
        """One independent draw for each row, (n, r), or `n_draws` of them, (n, n_draws, r)."""
        count = 1 if n_draws is None else check_count(n_draws, "n_draws")
        rng = generator(random_state)
        r = len(self.columns)
        result = np.empty((len(self._X), count, r))
        for block in self._blocks(count * (r + len(self._weights))):
            ends = block.shares.cumsum(1)[:, None]
            labels = (ends <= rng.random((len(ends), count, 1)) * ends[:, :, -1:]).sum(2)
            noise = rng.standard_normal((*labels.shape, r))
            for k in np.unique(labels):
                own = labels == k
                root = block.roots[k]
                noise[own] = noise[own] * root if root.ndim == 1 else noise[own] @ root.T
            result[block.rows] = np.take_along_axis(block.means, labels[:, :, None], 1) + noise
        return result[:, 0] if n_draws is None else result

    def __repr__(self) -> str:
        return f"<Regression of columns {self.columns.tolist()} for {len(self._X):,} rows>"

    def _blocks(self, cells_per_row: int = 0) -> Iterator[_Block]:
        weights = self._weights
        count, r = len(weights), len(self.columns)
        with np.errstate(divide="ignore"):
            log_weights = np.log(weights)
        backend = cpu_backend(self._n_jobs)
        step = max(1, _BLOCK_CELLS // (count * r + len(self._given) + cells_per_row))
        for rows, seen in by_pattern(np.isnan(self._X)):
            given = self._given[seen]
            m = int(seen.sum())
            # With the given columns first, the Cholesky factor's blocks are the regression on them.
            ordered = self._gaussians.marginal(np.concatenate([given, self.columns]))
            roots = ordered.each(ordered.roots)
            centre = weights @ ordered.means[:, :m]
            if ordered.diagonal:
                slopes = np.zeros((count, m, r))
                roots = roots[:, m:]
            else:
                slopes = np.linalg.solve(roots[:, :m, :m].mT, roots[:, m:, :m].mT)
                roots = roots[:, m:, m:]
            offsets = (centre - ordered.means[:, :m])[:, None] @ slopes
            intercepts = ordered.means[:, m:] + offsets[:, 0]
            flat = slopes.transpose(1, 0, 2).reshape(m, count * r)
            gate = self._gaussians.marginal(given) if m else None
            for start in range(0, len(rows), step):
                own = rows[start : start + step]
                X = self._X[own][:, seen].astype(np.float64)
                shares = (
                    backend.infer(gate, log_weights, X, "responsibilities") if gate else weights
                )
                means = ((X - centre) @ flat).reshape(len(X), count, r) + intercepts
                yield _Block(own, np.broadcast_to(shares, (len(X), count)), means, roots)


def by_pattern(missing: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The rows that lack the same cells, and a mask of the cells that they have."""
    gappy = missing.any(1)
    yield np.flatnonzero(~gappy), np.ones(missing.shape[1], bool)
    rows = np.flatnonzero(gappy)
    keys = np.packbits(missing[rows], axis=1)
    order = np.lexsort(keys.T)
    starts = np.flatnonzero(np.diff(keys[order], axis=0).any(1)) + 1
    for group in np.split(rows[order], starts) if len(rows) else ():
        yield group, ~missing[group[0]]
