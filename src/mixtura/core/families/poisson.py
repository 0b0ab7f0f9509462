"""Columns of counts that are independent given the component."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import gammaln

from mixtura._checks import finite_array
from mixtura.core.families.base import Family


@dataclass(frozen=True, eq=False)
class PoissonCounts(Family):
    """``p(x | k) = prod_j rates[k, j] ** x[j] exp(-rates[k, j]) / x[j]!``.

    The statistics (K, 2 d) are each column's sum, and then the weight of its observed cells.
    """

    least_rate: float = 1e-8
    rates: np.ndarray | None = None

    takes_missing = True

    @property
    def fitted(self) -> np.ndarray:
        """`rates`, where there must be some."""
        assert self.rates is not None
        return self.rates

    def log_density(self, X: np.ndarray) -> np.ndarray:
        counts, seen = _observed(X)
        if (wrong := counts[(counts < 0) | (counts != np.floor(counts))]).size:
            raise ValueError(f"a count must be a whole number of at least 0, not {wrong[0]:g}")
        factorials = gammaln(counts + 1).sum(1, keepdims=True)
        return counts @ np.log(self.fitted).T - seen @ self.fitted.T - factorials

    def statistics(self, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        return responsibilities.T @ np.hstack(_observed(X))

    def maximise(self, statistics: np.ndarray, counts: np.ndarray) -> Self:
        totals, exposures = np.hsplit(statistics, 2)
        rates = totals / np.maximum(exposures, np.finfo(float).tiny)
        return replace(self, rates=np.maximum(rates, self.least_rate))

    def sample(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(self.fitted[labels]).astype(np.float64)

    def impute(self, X: np.ndarray, responsibilities: np.ndarray) -> np.ndarray:
        """The count that is nearest to the mean."""
        return np.rint(responsibilities @ self.fitted)

    def n_parameters(self) -> int:
        return self.fitted.size

    def with_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        return replace(self, rates=finite_array(arrays["rates"], "rates"))

    def check_shape(self, k: int, d: int) -> None:
        if self.fitted.shape != (k, d) or self.fitted.min() <= 0:
            raise ValueError(f"rates must be positive, and have the shape {(k, d)}")


def _observed(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    seen = ~np.isnan(X)
    return np.where(seen, X, 0).astype(np.float64), seen.astype(np.float64)
