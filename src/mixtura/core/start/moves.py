"""Split and merge moves (Ueda, Nakano, Ghahramani and Hinton, 2000), and what each would gain.

A *group* is one component or a pair. With each row's share in the group held fixed, its rows are
fitted by one Gaussian and by two. What that gains bounds what the whole mixture would gain from
below, and the gains of separate groups add up.
"""

from dataclasses import dataclass

import numpy as np

from mixtura.core.families.rounded import RoundedGaussian
from mixtura.core.gaussians import Gaussians
from mixtura.core.moments import Moments
from mixtura.core.start.halves import RowSet, RowSets
from mixtura.core.start.sample import Sample

Group = tuple[int, ...]

# A component may be merged with this many of its nearest.
_NEIGHBOURS = 2
# A row with less of a share in a group is left out of it.
_LEAST_SHARE = 0.02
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
        self.weights = sample.weights / sample.weights.sum()
        shape = sample.points.shape
        self._noise = sample.rng.standard_normal(shape) if rounded.rounding.any() else None
        self._known: dict[Group, tuple[RowSet, Change]] = {}

    def changes(
        self, mixing: np.ndarray, gaussians: Gaussians
    ) -> tuple[list[Change], list[Change]]:
        """The merges of neighbours, and the splits of components and of pairs, the best first.

        `mixing` (K,) are the weights of the `gaussians`.
        """
        backend = self.sample.backend
        X = self.sample.cells
        rounded = self.rounded.at(gaussians)
        log_weights = rounded.log_weights(mixing)
        if np.isnan(X).any():
            X = backend.infer(gaussians, log_weights, X, "imputed")
        tilted = rounded.tilted(log_weights)
        shares = np.ascontiguousarray(backend.infer(gaussians, tilted, X, "responsibilities").T)
        densities = backend.infer(gaussians, tilted, X, "log_density")
        groups = []
        sets = []
        present = []
        for group in [*((k,) for k in range(len(shares))), *self._neighbours(gaussians, shares)]:
            share = shares[group[0]] if len(group) == 1 else shares[group[0]] + shares[group[1]]
            if len(members := np.flatnonzero(share > _LEAST_SHARE)):
                share = share[members].astype(np.float64)
                groups.append(group)
                weights = self.weights[members] * share
                sets.append((members, weights))
                within = np.log(share / mixing[list(group)].sum())
                present.append(weights @ (densities[members] + within))
        fitted = RowSets(X, sets, self.rounded, backend)
        gains = fitted.likelihoods - present
        pairs = [i for i, group in enumerate(groups) if len(group) == 2]
        merges = [Change(groups[i], fitted.moments[[i]], gains[i]) for i in pairs]
        losses = -gains / fitted.moments.counts
        loose = [i for i in sorted(pairs, key=losses.__getitem__) if losses[i] < _LOOSE]
        split = [*range(len(groups) - len(pairs)), *loose[: (len(shares) + 1) // 2]]
        # Splitting a light, broad group would leave only flat halves to cover the tails.
        undersampled = self.rounded.undersampled(fitted.moments, len(shares))
        split = [i for i in split if not undersampled[i]]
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

    def _neighbours(self, gaussians: Gaussians, shares: np.ndarray) -> list[Group]:
        """Each component with its nearest, and with the one that it overlaps most."""
        overlaps = (shares * self.weights) @ shares.T
        np.fill_diagonal(overlaps, -1)
        nearest = np.argsort(gaussians.separations, 1)[:, : _NEIGHBOURS + 1]
        others = np.column_stack([nearest, overlaps.argmax(1)]).tolist()
        return sorted(
            {(min(i, j), max(i, j)) for i, row in enumerate(others) for j in row if i != j}
        )

    def _is_stale(self, group: Group, now: RowSet) -> bool:
        if group not in self._known:
            return True
        members, weights = self._known[group][0]
        moved = np.zeros(len(self.weights))
        moved[members] = weights
        moved[now[0]] -= now[1]
        return bool(np.abs(moved).sum() > _STALE * weights.sum())
