"""Which of a sample's rows each cluster has, and what follows from that."""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from mixtura._kernels.em.row_sets import add_overlaps, unite
from mixtura._parallel import split_range
from mixtura.core.backend import label_moments
from mixtura.core.buffers import read_only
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
        order = components.astype(np.uint16).argsort(stable=True)
        rows, self._owners = rows[order], components[order]
        bounds = self._owners.searchsorted(np.arange(len(self.mixing) + 1))
        self._sets = rows, self.weights[rows] * self._shares[rows, self._owners], bounds
        self.sets = _apart(*self._sets)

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
        count = len(self.sets)
        overlaps = np.zeros((count, count))
        shares = read_only(self._shares)
        split_range(add_overlaps, count, self._sets, shares, overlaps, grain=_FEWEST_COMPONENTS)
        np.fill_diagonal(overlaps, -1)
        nearest = np.argsort(self.gaussians.separations, 1)[:, : _NEIGHBOURS + 1]
        others = np.column_stack([nearest, overlaps.argmax(1)]).tolist()
        return sorted(
            {(min(i, j), max(i, j)) for i, row in enumerate(others) for j in row if i != j}
        )

    def of(self, groups: Sequence[Group]) -> tuple[list[RowSet], np.ndarray]:
        """Each group's rows, and their log-likelihood under its components."""
        members = np.array([(*group, -1)[:2] for group in groups])
        is_member = members >= 0
        room = np.diff(self._sets[2])[members[is_member]].sum()
        united = np.empty(room, np.intp), np.empty(room), np.empty(len(groups) + 1, np.intp)
        # A row's density in a group is that in the mixture, times the group's share of the row,
        # over the group's weight.
        offsets = self._infer("log_density") - np.log(self.weights)
        totals = np.empty(len(groups))
        unite(self._sets, members, offsets, united, totals)
        masses = np.bincount(self._owners, self._sets[1], len(self.sets))
        mixing, masses = ((each[members] * is_member).sum(1) for each in (self.mixing, masses))
        return _apart(*united), totals - masses * np.log(mixing)

    def moments(self, groups: Sequence[Group]) -> Moments:
        """Those of each group's rows. The single components come before the pairs."""
        rows, weights, _ = self._sets
        count = len(self.sets)
        X = self.X.take(rows, 0)
        diagonal = self.gaussians.diagonal
        own = label_moments(self._backend, X, self._owners, count, weights, diagonal=diagonal)
        singles = [group[0] for group in groups if len(group) == 1]
        first, second = np.array(groups[len(singles) :], np.intp).reshape(-1, 2).T
        return Moments.joined([own[singles], own[first] + own[second]])


def _apart(rows: np.ndarray, weights: np.ndarray, bounds: np.ndarray) -> list[RowSet]:
    return [(rows[start:stop], weights[start:stop]) for start, stop in pairwise(bounds.tolist())]
