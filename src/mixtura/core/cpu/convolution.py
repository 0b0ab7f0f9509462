"""Rows that each have a covariance of their own, laid out across the vector lanes."""

import math

import numpy as np

from mixtura._kernels.em.noisy import sweep
from mixtura._kernels.vectors.strips import STRIP_BYTES
from mixtura._memory import aligned
from mixtura.core.buffers import read_only, round_up
from mixtura.core.gaussians import Gaussians

_HEIGHT = STRIP_BYTES // 8


def convolve(
    gaussians: Gaussians, X: np.ndarray, errors: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """See `mixtura.core.backend.Backend.convolve`."""
    n, d = X.shape
    i, j = np.tril_indices(d)
    seen = ~np.isnan(X)
    cells = aligned((2 * d + len(i), round_up(n, _HEIGHT)), np.float64)
    cells[:d, :n] = np.where(seen, X, 0).T
    cells[d : 2 * d, :n] = seen.T
    if errors is not None and errors.ndim == 2:
        cells[2 * d + np.flatnonzero(i == j), :n] = errors.T
    elif errors is not None:
        cells[2 * d :, :n] = errors[:, i, j].T
    out = np.empty((gaussians.n_components, len(i) + d + 1, cells.shape[1]))
    space = aligned((out.shape[1], _HEIGHT), np.float64)
    sweep(cells, gaussians.means, read_only(gaussians.full_covariances), space, out)
    log_densities = (out[:, -1, :n] - math.log(2 * math.pi) * seen.sum(1)) / 2
    return log_densities, out[:, : len(i), :n], out[:, len(i) : -1, :n]
