"""From log-densities to densities, for the noise estimator's E-step."""

import math

import numpy as np

from mixtura._kernels.jit import kernel
from mixtura._kernels.vectors.elementary import exp
from mixtura._kernels.vectors.simd import LANES, load, maximum, store

#: Nothing counts as further below its peak than this, since denormals are slow.
LEAST_LOG = -40


@kernel
def exp_from_peaks(logs: np.ndarray, peaks: np.ndarray) -> None:
    """Raise `peaks` (bins, n) to the greatest of `logs` (bins, k, n); make those exp(log - peak).

    Both are contiguous float32.
    """
    bins, count, width = logs.shape
    whole = width - width % LANES
    for b in range(bins):
        for k in range(count):
            row = (b * count + k) * width
            for j in range(0, whole, LANES):
                store(
                    peaks, b * width + j, maximum(load(peaks, b * width + j), load(logs, row + j))
                )
            for j in range(whole, width):
                peaks[b, j] = max(peaks[b, j], logs[b, k, j])
        for k in range(count):
            row = (b * count + k) * width
            for j in range(0, whole, LANES):
                below = load(logs, row + j) - load(peaks, b * width + j)
                store(logs, row + j, exp(maximum(below, LEAST_LOG)))
            for j in range(whole, width):
                logs[b, k, j] = math.exp(max(logs[b, k, j] - peaks[b, j], LEAST_LOG))
