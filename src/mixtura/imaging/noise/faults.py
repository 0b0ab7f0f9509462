"""Stripes and impulses, as they show in what the blind gate removes.

The gate knows them from stars, lettering and fences, but it sees too little of a stripe, and
smears a tall spike. So they are taken out by their own methods, and then it runs again.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixtura.imaging.noise.compound import ImpulseNoise, StripedNoise
from mixtura.imaging.noise.impulses import find_impulses, halos, median_of_nine
from mixtura.imaging.noise.kinds import GaussianNoise, Noise
from mixtura.imaging.noise.removal import FAINTEST, Removal, as_blocks

# An impulse loses this many times the noise of the noisier blocks, and this share of the range.
_PLAIN, _LEAST_HEIGHT = 5.0, 0.15
# The evidence must amount to so many whole impulses, and this share of the spikes' energy.
_FEWEST_IMPULSES, _MOSTLY = 4, 0.4
# The gate takes at least this share of a lone impulse, and a few hundredths of a scene's own point.
_SHARE_REMOVED = 0.07
# The gate spares a spike that is taller than the picture's whole range, whatever it is.
_TOWERING = 1.0
# Light lifts a point's neighbours by this share of its height, even under a Gaussian PSF whose
# sigma is 0.45 pixels. With less, chance would more often hide a few true impulses.
_LEAST_HALO = 0.08
# The standard deviation of a Gaussian, over its mean absolute value; and its median one.
_SIGMA_PER_DEVIATION, _MEDIAN_DEVIATION = 1.2533, 0.6745
# What is removed from the two halves of a striped line agrees in sign this often. Chance gives 0.5.
_AGREEMENT = 0.68
# The gate takes at least this share of real stripes.
_LEAST_REMOVED = 0.1
# The two estimates of independent offsets agree to within this share.
_INDEPENDENT = 0.25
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

    def differences(pieces: Sequence[np.ndarray], order: int) -> list[np.ndarray]:
        """In each half, the mean differences of this order between neighbouring columns."""
        halves = np.array_split(np.diff(np.concatenate(pieces), order, axis=2), 2, axis=1)
        return [half.mean(1) for half in halves]

    upper, lower = differences([own.residual for own in removals], 2)
    # A few columns agree by chance, to within about this standard error.
    doubt = 0.7 / math.sqrt(upper.size)
    if np.mean(upper * lower > 0) < max(_AGREEMENT, 0.5 + 4 * doubt):
        return 0.0
    # The differences of independent offsets have twice their variance, and the second six times.
    noisy = [own.noisy for own in removals]
    removed = _shared_sigma(upper, lower) / math.sqrt(6)
    seen = _shared_sigma(*differences(noisy, 2)) / math.sqrt(6)
    by_steps = _shared_sigma(*differences(noisy, 1)) / math.sqrt(2)
    # Lines of print, or a fence, lose a little too. So do stripes that are far stronger than the
    # noise, but those have no width.
    scatter = np.median(np.diff(np.concatenate(noisy), axis=2).std(1)) / math.sqrt(2)
    are_strong = seen > scatter and abs(seen - by_steps) < _INDEPENDENT * seen
    are_stripes = are_strong or removed > _LEAST_REMOVED * seen
    return seen if are_stripes and seen > FAINTEST else 0.0


def _shared_sigma(upper: np.ndarray, lower: np.ndarray) -> float:
    """The standard deviation of what the two have in common, by medians."""
    common = np.median(abs(upper + lower)) / _MEDIAN_DEVIATION
    apart = np.median(abs(upper - lower)) / _MEDIAN_DEVIATION
    return math.sqrt(max(common**2 - apart**2, 0)) / 2


def _impulse_share(removals: Sequence[Removal]) -> float:
    """The share of impulses, or 0 unless the gate removes most of what would be taken for them."""
    noisy = np.concatenate([own.noisy for own in removals])
    removed = np.concatenate([own.residual for own in removals])
    deviations = abs(as_blocks(removed)).mean((4, 5))
    if not deviations.size:
        return 0.0
    # Not the local noise, beside which a lone photon in the dark would look like a hot pixel.
    sigma = _SIGMA_PER_DEVIATION * np.quantile(deviations, 0.9)
    least = max(_PLAIN * sigma, _LEAST_HEIGHT)
    suspects = np.count_nonzero((abs(removed) > least) | (noisy > 1 + _TOWERING))
    if suspects < _FEWEST_IMPULSES:
        return 0.0
    column = noisy.reshape(-1, *noisy.shape[2:])
    found = find_impulses(column, min(suspects / noisy.size, 0.5))
    heights = (column - median_of_nine(column))[found]
    shares = removed.reshape(column.shape)[found] / heights
    shares[heights > _TOWERING] = 1
    is_sure = (abs(heights) > least) & (shares > _SHARE_REMOVED)
    # By energy, since mending the wrong pixels does harm in proportion to it.
    is_mostly_sure = np.sum(heights[is_sure] ** 2) > _MOSTLY * np.sum(heights**2)
    is_enough = shares[is_sure].sum() >= _FEWEST_IMPULSES
    if not (is_mostly_sure and is_enough):
        return 0.0
    # The gate also shaves very sharp points, and the photon noise of small bright things. One such
    # spike's halo is lost in the noise, but that of the typical one is not.
    are_light = np.median(halos(column, found)[is_sure]) > _LEAST_HALO
    return 0.0 if are_light else min(float(found.mean()), 0.5)
