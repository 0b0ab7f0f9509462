"""Tied values, and how wide a component must be for a spike on them to gain nothing.

A density can grow without bound on a value that recurs. Values recur because a column is rounded,
because some of it is heaped on coarser numbers, or because one value, such as zero, is special.
"""

import math
from typing import Any

import numpy as np

from mixtura.core.columns import Probe

# The values on each side of a heap that say what is typical there.
_NEIGHBOURS = 3
_SIDES = np.outer([-1, 1], np.arange(1, _NEIGHBOURS + 1))
# A heap has at least this many rows and this share of them, or it cannot pay for a component.
_FEW_ROWS = 8
_LEAST_SHARE = 0.01
# Heaps at even steps together exceed their neighbours by this many standard errors. Their step is
# guessed from the tallest few.
_SIGNIFICANT = 4.5
_ANCHORS = 4
# Heaps with this share of the rows need as much smoothing as a column rounded to their step.
_WHOLLY_HEAPED = 0.1
# A heap on its own holds this many times what is typical.
_SPIKE_RATIO = 4
# Among fewer values, a spike that is not at an end may be the top of a narrow cluster.
_MANY_VALUES = 30
# A spike with this share of the rows is a kind of answer of its own.
_INFLATED_SHARE = 0.1


def resolution(probe: Probe, variances: np.ndarray, n: float) -> np.ndarray:
    """The least variance at which each column of n rows is scored, or 0 if it has no ties, (d,).

    `variances` are the columns' own.
    """
    least = _on_lattice(probe.rounding_steps, variances, n)
    for j in np.flatnonzero(probe.recurring(_FEW_ROWS)):
        ties = _Ties(probe.columns[j])
        if step := ties.heaping_step():
            least[j] = max(least[j], _on_lattice(step, variances[j], n))
        elif len(spikes := ties.spikes()):
            least[j] = max(least[j], ties.like_the_rest(spikes))
    return least


def inflated_value(column: np.ndarray) -> float | None:
    """The one value, if any, that much of an otherwise spread out column takes."""
    ties = _Ties(column)
    spikes = ties.spikes()
    if not len(spikes) or ties.heaping_step():
        return None
    largest = spikes[ties.counts[spikes].argmax()]
    common = ties.counts[largest] >= _INFLATED_SHARE * ties.counts.sum()
    return float(ties.values[largest]) if common else None


def _on_lattice(steps: Any, variances: Any, n: float) -> np.ndarray:
    """The least variance for values that are `steps` apart.

    Summed over them, a Gaussian of the deviation s steps exceeds a probability by the share
    2 exp(-2 pi^2 s^2), which is held to one nat in n rows. A column that is narrower than that has
    mostly two values. No mixture beats one Gaussian on those if s is at least a half.
    """
    most = max(math.log(2 * n) / (2 * math.pi**2), 0.25)
    return np.clip(variances, steps**2 / 4, steps**2 * most)


class _Ties:
    """A column's distinct `values` and their `counts`.

    The `common` ones are the positions of those that might be heaps, and `typical` is the count
    that is usual beside each of them.
    """

    def __init__(self, column: np.ndarray) -> None:
        cells = column[~np.isnan(column)].astype(np.float64)
        self.values, self.counts = np.unique(cells, return_counts=True)
        enough = max(_FEW_ROWS, _LEAST_SHARE * len(cells))
        self.common = np.flatnonzero((self.counts >= enough) & (len(self.values) > 2 * _NEIGHBOURS))
        beyond = np.zeros(_NEIGHBOURS)
        padded = np.concatenate([beyond, self.counts, beyond])
        near = padded[self.common[:, None, None] + _NEIGHBOURS + _SIDES]
        medians = np.sort(near)[..., _NEIGHBOURS // 2]
        # The nearest count too, or the top of a steep slope would pass for a heap.
        self.typical = np.maximum(near[..., 0], medians).max(1)

    def heaping_step(self) -> float:
        """The step between heaps such as those on tens, or 0 if there are none.

        Slight heaps need less smoothing, and so count as those on a shorter step.
        """
        # Most rounded columns have no value that stands out, and need no search.
        standing_out = self.counts[self.common] - self.typical > 2 * np.sqrt(2 * self.typical)
        inner = (self.common > 0) & (self.common < len(self.values) - 1)
        if len(self.common) < 2 or not (standing_out & inner).any():
            return 0.0
        beside = np.convolve(self.counts, [0.5, 0, 0.5], "same")
        excess, noise = self.counts - beside, self.counts + beside / 2
        excess[[0, -1]] = 0  # A scale's ends are common for another reason.
        signs = excess / np.sqrt(noise)
        tallest = self.common[np.argsort(-signs[self.common])[:_ANCHORS]]
        distances = self.values - self.values[tallest[0]]
        best, step = _SIGNIFICANT, 0.0
        # The step divides the distance to another heap. All its multiples are then judged at once.
        for candidate in np.ravel(np.abs(distances[tallest[1:], None]) / [1, 2, 3]):
            offsets = np.abs((distances / candidate + 0.5) % 1 - 0.5)
            nearest = (offsets <= np.roll(offsets, 1)) & (offsets <= np.roll(offsets, -1))
            on = (offsets < 1e-3) & nearest & (distances != 0)
            score = excess[on].sum() / np.sqrt(noise[on].sum() + 1)
            heaps = np.r_[0, distances[on & (signs > 1)] / candidate]
            if score <= best or len(heaps) < max(3, np.ptp(heaps) / 2):
                continue
            # Between heaps, values are as common as beside them. Between clusters they are not.
            near = self.counts[(offsets >= 1e-3) & (offsets <= 0.25)].sum()
            if 2 * self.counts[offsets > 0.25].sum() > near:
                share = (excess[on].sum() + excess[tallest[0]]) / self.counts.sum()
                best, step = score, float(candidate * min(1, share / _WHOLLY_HEAPED))
        return step

    def spikes(self) -> np.ndarray:
        """The positions of the values that are far commoner than those on either side."""
        high = self.counts[self.common] >= _SPIKE_RATIO * (self.typical + np.sqrt(self.typical))
        size = len(self.values)
        at_end = (self.common == 0) | (self.common == size - 1)
        return self.common[high & (at_end | (size >= _MANY_VALUES))]

    def like_the_rest(self, spikes: np.ndarray) -> float:
        """The variance at which the largest spike is as dense as the other values are at most."""
        rest = np.delete(self.values, spikes).repeat(np.delete(self.counts, spikes))
        span = max(1, len(rest) // 4)
        width = (rest[span:] - rest[:-span]).min() * self.counts[spikes].max() / span
        return float(min(width**2 / (2 * math.pi), rest.var()))
