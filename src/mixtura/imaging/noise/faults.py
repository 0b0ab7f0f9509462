"""Stripes and impulses, as they show in what the blind gate removes.

The gate knows them from stars, lettering and fences, but it sees too little of a stripe, and
smears a tall spike. So they are taken out by their own methods, and then it runs again.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixtura.imaging.noise.compound import ImpulseNoise, StripedNoise
from mixtura.imaging.noise.impulses import find_impulses
from mixtura.imaging.noise.kinds import GaussianNoise, Noise
from mixtura.imaging.noise.removal import FAINTEST, Removal

# An impulse loses this many times the noise of the noisier blocks, and this share of the range.
_PLAIN, _LEAST_HEIGHT = 4.5, 0.1
_FEWEST_IMPULSES = 3
# The standard deviation of a Gaussian, over its mean absolute value.
_SIGMA_PER_DEVIATION = 1.2533
# What is removed from the two halves of a striped line agrees in sign this often. Chance gives 0.5.
_AGREEMENT = 0.68
# Shorter or fewer lines prove nothing.
_SHORTEST = 32


class Faults(NamedTuple):
    """The standard deviations of stripes, and the share of impulses."""

    rows: float
    columns: float
    share: float

    @classmethod
    def of(cls, removals: Sequence[Removal], scale: float) -> "Faults":
        """Those of pieces whose range is `scale` in the picture's own units."""
        across = [Removal._make(part.swapaxes(1, 2) for part in own) for own in removals]
        rows = scale * _column_sigma(across)
        columns = scale * _column_sigma(removals)
        return cls(rows, columns, _impulse_share(removals))

    def around(self, noise: Noise) -> Noise:
        """`noise` with these faults."""
        if self.share:
            noise = ImpulseNoise(noise, self.share)
        if self.rows or self.columns:
            noise = StripedNoise(noise, self.rows, self.columns)
        return noise

    def taken_from(self, frame: np.ndarray) -> np.ndarray:
        """`frame` without them. NaN marks what is missing, before and after."""
        missing = ~np.isfinite(frame)
        return self.around(GaussianNoise(0.0)).remove_faults(
            frame, missing if missing.any() else None
        )[0]


def _column_sigma(removals: Sequence[Removal]) -> float:
    """The standard deviation of the columns' offsets, or 0 if they have none."""
    if min(removals[0].noisy.shape[1:3]) < _SHORTEST:
        return 0.0

    def bends(pieces: Sequence[np.ndarray]) -> list[np.ndarray]:
        """In each half, the columns' means less their neighbours', which leaves little scene."""
        halves = np.array_split(np.concatenate(pieces), 2, axis=1)
        return [np.diff(half.mean(1), 2, axis=1) for half in halves]

    upper, lower = bends([own.residual for own in removals])
    # A few columns agree by chance, to within about this standard error.
    doubt = 0.7 / math.sqrt(upper.size)
    if np.mean(upper * lower > 0) < max(_AGREEMENT, 0.5 + 4 * doubt):
        return 0.0
    # As in `fitting`, the product with the noisy values makes up for what the gate left.
    seen_above, seen_below = bends([own.noisy for own in removals])
    variance = np.mean(upper * seen_below + lower * seen_above) / 12
    return math.sqrt(variance) if variance > FAINTEST**2 else 0.0


def _impulse_share(removals: Sequence[Removal]) -> float:
    """The share of impulses, or 0 unless most of the tall spikes that the gate removed are such."""
    deviations = np.concatenate(
        [abs(own.blocks().residual).mean((4, 5)).ravel() for own in removals]
    )
    if not deviations.size:
        return 0.0
    # Not the local noise, beside which a lone photon in the dark would look like a hot pixel.
    sigma = _SIGMA_PER_DEVIATION * np.quantile(deviations, 0.95)
    is_tall = np.concatenate([abs(own.residual) for own in removals]) > max(
        _PLAIN * sigma, _LEAST_HEIGHT
    )
    count = np.count_nonzero(is_tall)
    if count < _FEWEST_IMPULSES:
        return 0.0
    noisy = np.concatenate([own.noisy for own in removals])
    found = find_impulses(noisy.reshape(-1, *noisy.shape[2:]), count / noisy.size)
    confirmed = np.count_nonzero(found.reshape(noisy.shape) & is_tall)
    return min(float(found.mean()), 0.5) if confirmed >= max(_FEWEST_IMPULSES, count / 2) else 0.0
