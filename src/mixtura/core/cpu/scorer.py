"""Weighted Gaussians laid out for the kernels, in the cheapest form that keeps their digits."""

import math

import numpy as np

from mixtura._kernels.vectors.strips import STRIP_BYTES
from mixtura._memory import aligned
from mixtura.core.gaussians import Gaussians

# Whitening W x - W m errs by about eps |W| |m|. Past this, in units of the component's own width,
# m is subtracted first.
_FAR = {4: 256.0, 8: 65536.0}
# Even then it errs by eps |W| sd, which near-collinear columns make large. Past this, or outside
# these widths, float32 rows are scored in float64.
_FLOAT32_CONDITION = 1e5
_FLOAT32_WIDTHS = (1e-30, 1e30)


class Scorer:
    """What the kernels need to score rows of type `dtype`. `self.dtype` may be wider."""

    def __init__(self, gaussians: Gaussians, log_weights: np.ndarray, dtype: np.dtype) -> None:
        self.gaussians = gaussians
        self.log_weights = log_weights
        #: Each component's weighted log-density at its own mean, (K,).
        self.constants = log_weights + gaussians.log_peaks
        count, d = gaussians.means.shape
        #: (K, d, d), or (K, d, 1) for diagonal covariances.
        self.whiteners = gaussians.each(gaussians.whiteners).reshape(count, d, -1)
        self.variances = gaussians.variances
        magnitudes = np.abs(self.whiteners)
        deviations = np.sqrt(self.variances)
        #: The most by which whitening magnifies an error of one standard deviation, (K,).
        self.conditions = _apply(magnitudes, deviations).max(1)
        if dtype == np.float32 and not (
            self.conditions.max() < _FLOAT32_CONDITION
            and deviations.min() > _FLOAT32_WIDTHS[0]
            and (deviations + np.abs(gaussians.means)).max() < _FLOAT32_WIDTHS[1]
        ):
            dtype = np.dtype(np.float64)
        self.dtype = dtype
        self.height = STRIP_BYTES // dtype.itemsize
        far = _apply(magnitudes, np.abs(gaussians.means)).max(1) > _FAR[dtype.itemsize]
        anchors = (gaussians.means * far[:, None]).astype(dtype)
        biases = math.sqrt(0.5) * _apply(self.whiteners, anchors - gaussians.means)
        factors = np.empty(self.whiteners.shape, dtype)
        np.multiply(self.whiteners, math.sqrt(0.5), out=factors, casting="same_kind")
        self.model = (factors, biases.astype(dtype), self.constants.astype(dtype), anchors, far)
        self.work = row_work(gaussians)

    def strips(self) -> np.ndarray:
        """The working space of `score_strip`."""
        return aligned((2 * self.gaussians.n_features + 1, self.height), self.dtype)


def row_work(gaussians: Gaussians) -> int:
    """The multiply-adds that score a row, counting an exponential as 20."""
    count, d = gaussians.means.shape
    return count * (20 + d * (2 if gaussians.diagonal else (d + 3) // 2))


def _apply(factors: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    if factors.shape[2] == 1:
        return factors[:, :, 0] * vectors
    return np.einsum("kij,kj->ki", factors, vectors)
