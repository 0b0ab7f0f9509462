"""Which of a sample's rows each cluster has, and what follows from that."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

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
        overlaps = np.array([weights @ self._shares[rows] for rows, weights in self.sets])
        np.fill_diagonal(overlaps, -1)
        nearest = np.argsort(self.gaussians.separations, 1)[:, : _NEIGHBOURS + 1]
        others = np.column_stack([nearest, overlaps.argmax(1)]).tolist()
        return sorted(
            {(min(i, j), max(i, j)) for i, row in enumerate(others) for j in row if i != j}
        )

    def of(self, group: Group) -> tuple[RowSet, float]:
        """A group's rows, and their log-likelihood under its components."""
        rows, weights = self.sets[group[0]]
        if len(group) == 2:
            both = map(np.concatenate, zip(*(self.sets[k] for k in group), strict=True))
            summed = np.bincount(*both)
            rows = np.flatnonzero(summed > 0)
            weights = summed[rows]
        shares = weights / self.weights[rows]
        within = np.log(shares / sum(self.mixing[k] for k in group))
        return (rows, weights), weights @ (self._densities[rows] + within)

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

    @cached_property
    def _densities(self) -> np.ndarray:
        return self._infer("log_density")
