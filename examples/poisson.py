"""A mixture of Poisson counts, as a family of your own. Run it with ``python poisson.py``."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.special import gammaln

import mixtura as mx


@dataclass(frozen=True)
class Poisson(mx.Family):
    """Independent counts: ``p(x | k) = prod_j rates[k, j] ** x[j] exp(-rates[k, j]) / x[j]!``."""

    rates: np.ndarray | None = None  # (K, d). An array is a parameter.
    least_rate: float = 1e-8  # Anything else is a setting.

    takes_missing = True  # A missing count just drops out of each sum below.

    def log_density(self, X):
        seen, counts = ~np.isnan(X), np.nan_to_num(X)
        if (counts < 0).any():
            raise ValueError("counts cannot be negative")
        factorials = gammaln(counts + 1).sum(axis=1, keepdims=True)
        return counts @ np.log(self.rates).T - seen @ self.rates.T - factorials

    def statistics(self, X, responsibilities):
        return np.array([responsibilities.T @ np.nan_to_num(X), responsibilities.T @ ~np.isnan(X)])

    def maximise(self, statistics, counts):
        totals, exposures = statistics
        return replace(self, rates=np.maximum(totals / exposures, self.least_rate))

    def sample(self, labels, rng):
        return rng.poisson(self.rates[labels])

    def n_parameters(self):
        return self.rates.size


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    X = rng.poisson(np.array([[1, 9], [6, 1], [15, 15]])[rng.integers(3, size=6000)])

    model = mx.FamilyMixture(Poisson(), n_components=3, random_state=0).fit(X)
    print("fitted:", model.rates_.round(1).tolist())

    streamed = mx.FamilyMixture(Poisson(), n_components=3, random_state=0)
    for chunk in np.array_split(X, 4):
        streamed.partial_fit(chunk)
    print("streamed:", streamed.rates_.round(1).tolist())

    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder) / "counts.mixtura")
        print("loaded:", mx.load(Path(folder) / "counts.mixtura").predict([[0, 10], [14, 17]]))
