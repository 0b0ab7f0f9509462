"""Distances between rows and centres, on the Numba kernels."""

import numpy as np

from mixtura._kernels.em import kmeans as kernels
from mixtura._kernels.vectors.strips import STRIP_BYTES
from mixtura._memory import aligned
from mixtura._parallel import ordered_map
from mixtura.core.buffers import read_only, row_blocks, working_type

# `nearest` packs this many cells at a time, so that they are still in cache when it reads them.
_PACKED_CELLS = 1 << 16


class Points:
    """See `mixtura.core.backend.Points`. This holds a second copy of X."""

    def __init__(self, X: np.ndarray, weights: np.ndarray) -> None:
        self._X = X
        self._packed = _pack(X, np.ones(X.shape[1], X.dtype))
        self._weights = aligned((self._packed[:, 0].size,), X.dtype)
        self._weights[: len(X)] = weights

    def plusplus(self, uniforms: np.ndarray) -> np.ndarray:
        k, trials = uniforms.shape
        distances = aligned((trials + 1, len(self._weights)), self._X.dtype)
        distances[-1] = 1
        chosen = np.zeros(k, np.intp)
        kernels.plusplus(self._packed, self._weights, uniforms, distances, chosen)
        return chosen

    def lloyd(
        self, centres: np.ndarray, max_iter: int, tol: float
    ) -> tuple[np.ndarray, np.ndarray, float]:
        X = self._X
        centres = _checked_centres(centres, X)
        found = aligned((2, len(self._weights)), X.dtype)
        cost = kernels.lloyd(X, self._packed, self._weights, centres, max_iter, tol, found)
        return centres, found[0, : len(X)].astype(np.int32), cost


def merged(centres: np.ndarray, masses: np.ndarray, merges: int) -> np.ndarray:
    """See `mixtura.core.backend.Backend.merged`."""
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
