"""What one column looks like in each component."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Spread:
    """A column of numbers: its `means` and `variances`, both (K,)."""

    means: np.ndarray
    variances: np.ndarray

    def pooled(self, weights: np.ndarray) -> "Spread":
        """That of the mixtures with these `weights`, (m, K)."""
        means = weights @ self.means
        between = np.vecdot(weights, (self.means - means[:, None]) ** 2)
        return Spread(means, weights @ self.variances + between)

    def distances(self, other: "Spread") -> np.ndarray:
        """Hellinger's distance of each Gaussian with these moments from the other's, 0 to 1."""
        total = np.maximum(self.variances + other.variances, np.finfo(float).tiny)
        ratios = 2 * np.sqrt(self.variances) * np.sqrt(other.variances) / total
        overlaps = np.sqrt(ratios) * np.exp(-((self.means - other.means) ** 2) / (4 * total))
        return np.sqrt(np.maximum(1 - overlaps, 0))


@dataclass(frozen=True, eq=False)
class Shares:
    """A column of categories: its L `values`, and their `shares`, (K, L)."""

    values: tuple[float, ...]
    shares: np.ndarray

    def pooled(self, weights: np.ndarray) -> "Shares":
        """That of the mixtures with these `weights`, (m, K)."""
        return Shares(self.values, weights @ self.shares)

    def distances(self, other: "Shares") -> np.ndarray:
        """Hellinger's distance of each distribution from the other's, 0 to 1."""
        return np.sqrt(np.maximum(1 - np.sqrt(self.shares * other.shares).sum(1), 0))


Marginal = Spread | Shares


def spreads(means: np.ndarray, variances: np.ndarray) -> list[Marginal]:
    """One for each column of these arrays, (K, d)."""
    return list(map(Spread, means.T, variances.T))
