"""Blending two results of denoising, by Stein's unbiased estimate of their error.

A result looks closer to the truth than it is, by however much it follows the noise. That is
measured by adding a little more noise, the probe, and denoising again (Ramani et al., 2008).
"""

import math
from typing import NamedTuple

import numpy as np

from mixtura.imaging.cells import CELL, local_mean, pooled, spread

#: The probe's strength, as a part of the noise's. A fainter one would change few gates' choices.
PROBE = 0.2
# A share is judged over the whole frame, and then in ever smaller windows, in pixels. Each may
# differ from the last by about 1 / sqrt(_STIFFNESS), and moves further only on strong evidence.
_WINDOWS = 32, 8
_STIFFNESS = 300.0
# A small share is mostly the estimate's own error, so it counts as none.
_DOUBT = 0.1
# A probe cannot move a model's clustering. Where that saw every patch, it misses this much.
_LEAK = 0.17


def own_generator(*keys: int) -> np.random.Generator:
    """Draws that a user's seed will not repeat. A probe that is the noise itself would mislead."""
    return np.random.default_rng([0x6D69_7874, *keys])


class Estimate(NamedTuple):
    """A result of denoising, and its covariance with the noise in each cell."""

    values: np.ndarray
    following: np.ndarray

    @classmethod
    def of(cls, result: np.ndarray, probed: np.ndarray, probe: np.ndarray) -> "Estimate":
        """From the results without and with `PROBE` times the probe."""
        return cls(result, pooled(probe * (probed - result)) / PROBE)

    def learned_from(self, share: float) -> "Estimate":
        """The same, by a model whose training patches were this share of all there are."""
        return self._replace(following=self.following * (1 + _LEAK * math.sqrt(min(share, 1))))


def blended(noisy: np.ndarray, first: Estimate, second: Estimate, variance: np.ndarray) -> Estimate:
    """The local mix of two (H, W) results with the least error. `variance` is by cell."""
    step, excess = second.values - first.values, second.following - first.following
    gain = (pooled((noisy - first.values) * step) - excess) / variance
    cost = pooled(step * step) / variance
    # The first result stands unless the frame speaks against it: a standard error is taken off.
    evidence = cost.mean() * step.size + 1
    shares = gain.mean() * step.size / evidence - 1 / math.sqrt(evidence)
    for width in _WINDOWS:
        stiffness = _STIFFNESS / min(4 * math.pi * width**2, step.size)
        local_gain, local_cost = (local_mean(part, width / CELL) for part in (gain, cost))
        shares = (local_gain + stiffness * shares) / (local_cost + stiffness)
    shares = np.minimum(shares, 2 * (shares - _DOUBT)).clip(0, 1)
    values = first.values + spread(shares, step.shape) * step
    return Estimate(values, first.following + shares * excess)
