"""Weighted k-means++ and k-means. The rows must be complete."""

import math

import numpy as np

from mixtura.core.backend import Backend, cpu_backend
from mixtura.core.buffers import read_only, working_type


class PackedRows:
    """Weighted rows that a `backend` has laid out once, for any number of runs."""

    def __init__(
        self, X: np.ndarray, weights: np.ndarray | None = None, backend: Backend | None = None
    ) -> None:
        self.X = read_only(X, working_type(X))
        self.unit = 1.0 if weights is None else float(weights.max())
        shares = np.ones(len(X)) if weights is None else weights / self.unit
        self.weights = shares.astype(self.X.dtype, copy=False)
        self._backend = backend or cpu_backend()
        self._points = self._backend.points(self.X, self.weights)

    def plusplus(self, k: int, rng: np.random.Generator, trials: int | None = None) -> np.ndarray:
        """The indices of k rows, each the best of `trials` drawn by weighted squared distance.

        The default is about 2 + ln k trials. Indices repeat only if fewer than k rows are distinct.
        """
        trials = 2 * int(1.5 + math.log(k) / 2) if trials is None else trials
        return self._points.plusplus(rng.random((k, trials)))

    def lloyd(
        self, centres: np.ndarray, max_iter: int = 30, tol: float = 1e-4
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Rounds until one gains under the share `tol`: centres, labels and weighted cost."""
        centres, labels, cost = self._points.lloyd(centres, max_iter, tol)
        return centres, labels, self.unit * cost

    def cluster(self, k: int, rng: np.random.Generator) -> np.ndarray:
        """Labels from k-means with a start that seldom misses a cluster.

        Lloyd's rounds cannot move a centre from a crowded cluster to a bare one. So twice as many
        centres are seeded, and the cheapest pairs are merged.
        """
        centres, labels, _ = self.lloyd(self.X[self.plusplus(2 * k, rng, 2)], max_iter=2)
        masses = np.bincount(labels, self.weights, 2 * k)
        return self.lloyd(self._backend.merged(centres, masses, k), tol=1e-3)[1]
