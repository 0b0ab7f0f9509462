"""Blending two results of denoising, by Stein's unbiased estimate of their error (SURE).

For y = x + n, a result f(y) looks closer to the truth than it is, by its covariance with the noise:

    E |f - x|^2 = E |f - y|^2 + 2 cov(f, n) - E |n|^2

That covariance is measured by adding a little of another draw b of the noise, the probe:

    cov(f, n) ~ b . (f(y + e b) - f(y)) / e

Ramani, Blu and Unser (2008), "Monte-Carlo SURE".
"""

import math
from typing import NamedTuple

import numpy as np

from mixtura.imaging.cells import CELL, pooled
from mixtura.imaging.planar import repeated, smoothed

#: The probe's strength e, as a part of the noise's. A fainter one would change few gates' choices,
#: and a stronger one would measure the denoiser at another noise level.
PROBE = 0.2
# A share is judged over the whole frame, and then in ever smaller windows, in pixels. Small ones
# follow the picture more closely, and the noise too.
_WINDOWS = 32, 8
# The precision of a prior that holds each window's share near the last one's.
_SHARE_PRECISION = 300.0
# A share below this is mostly the estimate's own error, so it counts as none.
_LEAST_SHARE = 0.1
# A probe does not move a mixture's clustering. Where that saw every patch, the covariance is too
# low by this part. Less would trust such a mixture too much.
_CLUSTERING_COVARIANCE = 0.17


def own_generator(*keys: int) -> np.random.Generator:
    """Draws that a user's seed will not repeat. A probe that is the noise itself would mislead."""
    return np.random.default_rng([0x6D69_7874, *keys])


class Estimate(NamedTuple):
    """A result of denoising, and its covariance with the noise in each cell."""

    values: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, result: np.ndarray, probed: np.ndarray, probe: np.ndarray) -> "Estimate":
        """From the results without and with `PROBE` times the probe."""
        return cls(result, pooled(probe * (probed - result)) / PROBE)

    def learned_from(self, share: float) -> "Estimate":
        """The same, by a mixture whose training patches were this share of all there are."""
        factor = 1 + _CLUSTERING_COVARIANCE * math.sqrt(min(share, 1))
        return Estimate(self.values, self.covariance * factor)


def best_step(
    noisy: np.ndarray, first: Estimate, second: Estimate, variance: np.ndarray
) -> np.ndarray:
    """What to add to the first of two (H, W) results, towards the second, for the least error.

    With d = second - first, the estimated error of first + a d is least at

        a = ((y - first) . d - cov(second, n) + cov(first, n)) / |d|^2

    The sums run over windows, weighted by the inverse of the noise's `variance` in each cell.
    """
    step = second.values - first.values
    more_covariance = second.covariance - first.covariance
    numerator = (pooled((noisy - first.values) * step) - more_covariance) / variance
    denominator = pooled(step * step) / variance
    # The first result stands unless the frame speaks against it: a standard error is taken off.
    precision = denominator.mean() * step.size + 1
    shares = numerator.mean() * step.size / precision - 1 / math.sqrt(precision)
    both = np.array([numerator, denominator], np.float32)
    for width in _WINDOWS:
        pixels_in_window = min(4 * math.pi * width**2, step.size)
        ridge = _SHARE_PRECISION / pixels_in_window
        local_numerator, local_denominator = smoothed(both, width / CELL)
        shares = (local_numerator + ridge * shares) / (local_denominator + ridge)
    shares = np.minimum(shares, 2 * (shares - _LEAST_SHARE)).clip(0, 1)
    step *= repeated(shares.astype(step.dtype), step.shape, CELL)
    return np.asarray(step)
