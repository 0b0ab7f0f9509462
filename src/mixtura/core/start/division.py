"""Which of a sample's rows each cluster has, and what follows from that."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from mixtura._parallel import split_map
from mixtura.core.backend import label_moments
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.families.rounded import RoundedGaussian
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.moments import Moments
from mixtura.core.start import evidence
from mixtura.core.start.halves import RowSet
from mixtura.core.start.sample import Sample

#: One component, or a pair.
Group = tuple[int, ...]

# A component may be merged with this many of its nearest.
_NEIGHBOURS = 2
# A row with less of a share in a component is left out of it.
_LEAST_SHARE = 0.02
# So many components' overlaps are worth a thread.
_FEWEST_COMPONENTS = 16


class Division:
    """How Gaussian clusters divide a sample's rows, whose `cells` may be in a shorter type.

    Attributes
    ----------
    X : array of shape (n, d)
        The rows, with any missing cells imputed.
    statistics, clusters
        The clusters' moments, and the Gaussians that those make.
    sets : list of RowSet
        Each component's rows, and their shares of a unit weight.
    """

    def __init__(
        self,
        sample: Sample,
        cells: np.ndarray,
        rounded: RoundedGaussian,
        statistics: Moments,
        clusters: FiniteMixture[Gaussian],
    ) -> None:
        self.statistics = statistics
        self.clusters = clusters
        self.mixing = clusters.weights
        self.gaussians = gaussians = clusters.family.gaussians
        self.weights = sample.weights / sample.weights.sum()
        self._scale = sample.scale
        self._backend = sample.backend
        rounded = rounded.at(gaussians)
        log_weights = rounded.log_weights(self.mixing)
        self.X = cells
        if np.isnan(self.X).any():
            self.X = sample.backend.infer(gaussians, log_weights, self.X, "imputed")
        self._infer = partial(sample.backend.infer, gaussians, rounded.tilted(log_weights), self.X)
        self._shares = self._infer("responsibilities")
        rows, components = np.divmod(np.flatnonzero(self._shares > _LEAST_SHARE), len(self.mixing))
        ends = np.bincount(components, minlength=len(self.mixing)).cumsum()
        members = np.split(rows[components.astype(np.uint16).argsort(stable=True)], ends[:-1])
        self.sets: list[RowSet] = [
            (own, self.weights[own] * self._shares[own, k]) for k, own in enumerate(members)
        ]

    @cached_property
    def overlaps(self) -> bool:
        """Whether two components may be sharing one cluster."""
        return evidence.overlap(self.gaussians, self.sets)

    @property
    def is_slanted(self) -> bool:
        """Whether k-means on the columns may have missed what another basis shows."""
        return evidence.are_slanted(self.mixing, self.gaussians)

    @cached_property
    def looks_gaussian(self) -> bool:
        """Whether every component's rows do."""
        return evidence.look_gaussian(
            self.gaussians, self.X, self.sets, self._scale, self._backend.n_jobs
        )

    def pairs(self) -> list[Group]:
        """Each component with its nearest, and with the one that it overlaps most."""

        def overlaps_of(own: RowSet) -> np.ndarray:
            rows, weights = own
            return weights @ self._shares.take(rows, 0)

        overlaps = np.array(split_map(overlaps_of, self.sets, _FEWEST_COMPONENTS))
        np.fill_diagonal(overlaps, -1)
        nearest = np.argsort(self.gaussians.separations, 1)[:, : _NEIGHBOURS + 1]
        others = np.column_stack([nearest, overlaps.argmax(1)]).tolist()
        return sorted(
            {(min(i, j), max(i, j)) for i, row in enumerate(others) for j in row if i != j}
        )

    def of(self, groups: Sequence[Group]) -> tuple[list[RowSet], np.ndarray]:
        """Each group's rows, and their log-likelihood under its components."""
        n = len(self.weights)
        members = [k for group in groups for k in group]
        owners = np.arange(len(groups)).repeat([len(group) for group in groups])
        rows, weights = map(np.concatenate, zip(*(self.sets[k] for k in members), strict=True))
        # Sorting by group and row brings together the two shares of a row that a pair has twice.
        keys = rows + n * owners.repeat([len(self.sets[k][0]) for k in members])
        order = keys.argsort(stable=True)
        keys = keys[order]
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        places, rows = np.divmod(keys[firsts], n)
        weights = np.add.reduceat(weights[order], firsts)

        mixing = np.bincount(owners, self.mixing[members])
        within = np.log(weights / (self.weights[rows] * mixing[places]))
        terms = weights * (self._infer("log_density")[rows] + within)
        ends = places.searchsorted(np.arange(len(groups) + 1))
        sets = [(rows[start:stop], weights[start:stop]) for start, stop in pairwise(ends)]
        return sets, np.bincount(places, terms, len(groups))

    def moments(self, groups: Sequence[Group]) -> Moments:
        """Those of each group's rows. The single components come before the pairs."""
        rows, weights = map(np.concatenate, zip(*self.sets, strict=True))
        count = len(self.sets)
        labels = np.arange(count).repeat([len(own) for own, _ in self.sets])
        X = self.X.take(rows, 0)
        diagonal = self.gaussians.diagonal
        own = label_moments(self._backend, X, labels, count, weights, diagonal=diagonal)
        singles = [group[0] for group in groups if len(group) == 1]
        first, second = np.array(groups[len(singles) :], np.intp).reshape(-1, 2).T
        return Moments.joined([own[singles], own[first] + own[second]])
