"""Weighted k-means++ and k-means. The rows must be complete."""

import math

import numpy as np

from mixtura._kernels.em import kmeans as kernels
from mixtura._kernels.vectors.strips import STRIP_BYTES
from mixtura._memory import aligned
from mixtura._parallel import ordered_map
from mixtura.core.buffers import read_only, row_blocks, working_type

# `nearest` packs this many cells at a time, so that they are still in cache when it reads them.
_PACKED_CELLS = 1 << 16


class PackedRows:
    """Weighted rows laid out once for any number of runs. This holds a second copy of X."""

    def __init__(self, X: np.ndarray, weights: np.ndarray | None = None) -> None:
        self.X = read_only(X, working_type(X))
        self.packed = _pack(self.X, np.ones(X.shape[1], self.X.dtype))
        self.unit = 1.0 if weights is None else float(weights.max())
        self.weights = aligned((self.packed[:, 0].size,), self.X.dtype)
        self.weights[: len(X)] = 1 if weights is None else weights / self.unit

    def plusplus(self, k: int, rng: np.random.Generator, trials: int | None = None) -> np.ndarray:
        """The indices of k rows, each the best of `trials` drawn by weighted squared distance.

        The default is about 2 + ln k trials. Indices repeat only if fewer than k rows are distinct.
        """
        trials = 2 * int(1.5 + math.log(k) / 2) if trials is None else trials
        distances = aligned((trials + 1, len(self.weights)), self.X.dtype)
        distances[-1] = 1
        chosen = np.zeros(k, np.intp)
        kernels.plusplus(self.packed, self.weights, rng.random((k, trials)), distances, chosen)
        return chosen

    def lloyd(
        self, centres: np.ndarray, max_iter: int = 30, tol: float = 1e-4
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Rounds until one gains under the share `tol`: centres, labels and weighted cost."""
        centres = _checked_centres(centres, self.X)
        found = aligned((2, len(self.weights)), self.X.dtype)
        cost = kernels.lloyd(self.X, self.packed, self.weights, centres, max_iter, tol, found)
        return centres, found[0, : len(self.X)].astype(np.int32), self.unit * cost

    def cluster(self, k: int, rng: np.random.Generator) -> np.ndarray:
        """Labels from k-means with a start that seldom misses a cluster.

        Lloyd's rounds cannot move a centre from a crowded cluster to a bare one. So twice as many
        centres are seeded, and the cheapest pairs are merged.
        """
        centres, labels, _ = self.lloyd(self.X[self.plusplus(2 * k, rng, 2)], max_iter=2)
        masses = np.bincount(labels, self.weights[: len(labels)], 2 * k)
        return self.lloyd(merged(centres, masses, k), tol=1e-3)[1]


def merged(centres: np.ndarray, masses: np.ndarray, merges: int) -> np.ndarray:
    """The centres that remain when so many of the cheapest pairs are merged, by Ward's rule."""
    centres = centres.astype(np.float64)
    packed = _pack(read_only(centres), np.ones(centres.shape[1]))
    left = np.full(packed[:, 0].size, -1.0)
    left[: len(masses)] = masses
    kernels.merge(packed, centres, left, merges)
    return centres[left[: len(masses)] >= 0]


def nearest(
    X: np.ndarray,
    centres: np.ndarray,
    *,
    scale: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centre and its squared distance, with the columns divided by `scale`."""
    dtype = working_type(X)
    d = X.shape[1]
    factors = (np.ones(d) / (1 if scale is None else scale)).astype(dtype)
    targets = _checked_centres(centres, X) * factors
    labels = np.empty(len(X), np.int32)
    distances = np.empty(len(X), dtype)
    step = max(1, _PACKED_CELLS // (64 * d)) * 64

    def fill(block: slice) -> None:
        found = aligned((2, step), dtype)
        for start in range(block.start, block.stop, step):
            rows = slice(start, min(start + step, block.stop))
            kernels.assign(_pack(read_only(X[rows], dtype), factors), targets, found[0], found[1])
            labels[rows], distances[rows] = found[:, : rows.stop - start]

    for _ in ordered_map(fill, row_blocks(len(X), 2 * targets.size + 20 * d), n_jobs=n_jobs):
        pass
    return labels, distances


def _pack(X: np.ndarray, factors: np.ndarray) -> np.ndarray:
    height = STRIP_BYTES // X.itemsize
    packed = aligned((-(-len(X) // height), X.shape[1], height), X.dtype)
    kernels.pack(X, factors, packed)
    return packed


def _checked_centres(centres: np.ndarray, X: np.ndarray) -> np.ndarray:
    copy = np.array(centres, working_type(X), order="C")
    if copy.ndim != 2 or len(copy) == 0 or copy.shape[1] != X.shape[1]:
        raise ValueError(f"centres must have the shape (k, {X.shape[1]}), not {copy.shape}")
    return copy
