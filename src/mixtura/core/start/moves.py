"""Split and merge moves (Ueda, Nakano, Ghahramani and Hinton, 2000), and what each would gain.

A *group* is one component or a pair. With each row's share in the group held fixed, its rows are
fitted by one Gaussian and by two. What that gains bounds what the whole mixture would gain from
below, and the gains of separate groups add up.
"""

import math
from dataclasses import dataclass

import numpy as np

from mixtura._kernels.em.row_sets import weight_moved
from mixtura.core.families.rounded import RoundedGaussian
from mixtura.core.moments import Moments
from mixtura.core.start.division import Division, Group
from mixtura.core.start.halves import RowSet, RowSets
from mixtura.core.start.sample import Sample

# A group is fitted again once this share of its weight has moved.
_STALE = 0.05
# In nats a row: a pair that loses less than this by a merge may be wrongly divided.
_LOOSE = 1.5


@dataclass(frozen=True)
class Change:
    """New components in place of a group, and what they add to the mean log-likelihood."""

    group: Group
    moments: Moments
    gain: float


class Moves:
    """The changes that are open to a mixture on a sample. A settled group's are remembered."""

    def __init__(self, sample: Sample, rounded: RoundedGaussian) -> None:
        self.sample = sample
        self.rounded = rounded
        shape = sample.points.shape
        self._noise = sample.rng.standard_normal(shape) if rounded.rounding.any() else None
        #: No group with more of the weight is split.
        self.heaviest = math.inf
        self._known: dict[Group, tuple[RowSet, Change]] = {}

    def changes(self, division: Division) -> tuple[list[Change], list[Change]]:
        """The merges of neighbours, and the splits of components and of pairs, the best first."""
        count = len(division.sets)
        groups = [*((k,) for k in range(count)), *division.pairs()]
        groups = [group for group in groups if any(len(division.sets[k][0]) for k in group)]
        if not groups:  # So many components coincide that none has a share worth counting.
            return [], []
        sets, present = division.of(groups)
        moments = division.moments(groups)
        fitted = RowSets(division.X, sets, moments, self.rounded, self.sample.backend)
        gains = fitted.likelihoods - present
        pairs = [i for i, group in enumerate(groups) if len(group) == 2]
        merges = [Change(groups[i], fitted.moments[[i]], gains[i]) for i in pairs]
        losses = -gains / fitted.moments.counts
        loose = [i for i in sorted(pairs, key=losses.__getitem__) if losses[i] < _LOOSE]
        split = [*range(len(groups) - len(pairs)), *loose[: (count + 1) // 2]]
        # Splitting a light, broad group would leave only flat halves to cover the tails.
        undersampled = self.rounded.undersampled(fitted.moments, count)
        light = fitted.moments.counts <= self.heaviest
        split = [i for i in split if light[i] and not undersampled[i]]
        if stale := [i for i in split if self._is_stale(groups[i], sets[i])]:
            halves, likelihoods = fitted.halves(np.array(stale), self._noise, self.sample.scale)
            for at, i in enumerate(stale):
                change = Change(
                    groups[i], halves[[2 * at, 2 * at + 1]], likelihoods[at] - present[i]
                )
                self._known[groups[i]] = sets[i], change
        splits = [self._known[groups[i]][1] for i in split]
        return sorted(merges, key=lambda c: -c.gain), sorted(splits, key=lambda c: -c.gain)

    def forget(self, group: Group) -> None:
        """Have this group's split found anew."""
        self._known.pop(group, None)

    def _is_stale(self, group: Group, now: RowSet) -> bool:
        if group not in self._known:
            return True
        rows, weights = self._known[group][0]
        return bool(weight_moved(rows, weights, *now) > _STALE * weights.sum())
