"""Choosing the mixture that EM starts from, for any family and any kind of row.

The first start comes from the search. Outliers, errors and labels each suggest further ones, and a
short run of the whole model on all the rows chooses among them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress, islice
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from mixtura.core import covariance
from mixtura.core.em.fit import Fit, best_of
from mixtura.core.em.loop import accelerated_em
from mixtura.core.em.steps import expect
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.families.rounded import RoundedGaussian
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.moments import Moments
from mixtura.core.rows.base import Rows
from mixtura.core.rows.errors import observed_errors
from mixtura.core.start import wide
from mixtura.core.start.given import GivenStart
from mixtura.core.start.sample import FEW_COMPONENTS, MOST_SHARES, Sample, mixture_of
from mixtura.core.start.search import SplitMergeSearch
from mixtura.core.start.target import Clusters, Target, reordered

# The iterations after which the best of several starts is chosen.
_SHORT_RUN = 4
# The share of the weight that each further start leaves out, if there may be outliers.
_TRIMMED = (0.3, 0.15)
# Log-densities that differ by less are equal but for rounding.
_ROUNDING = 1e-4
# In nats for each column: how far below the median an outlier's log-density is.
_FAR = 2.0
# In nats a row: a lead on the other rows that no likelihood of the outliers outweighs.
_CLEAR = 0.05
# Pruning ends when this many simplifications in a row have failed.
_TRIES = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class Starts:
    """The starts of one fit.

    Attributes
    ----------
    target : Target
    rows : Rows
    proposer : Gaussian
        What makes Gaussians of clusters. Its floor must be positive.
    sampler : callable
        Gives a `Sample` of some rows.
    method : str
        One of `sample.METHODS`.
    searches : bool
        Whether "kmeans" is improved by a search.
    rounding, row_share, jitter
        For the search: see `RoundedGaussian` and `SplitMergeSearch`.
    given : GivenStart
    """

    target: Target
    rows: Rows
    proposer: Gaussian
    sampler: Callable[[Rows], Sample]
    method: str
    searches: bool
    rounding: np.ndarray
    row_share: float
    jitter: bool
    given: GivenStart = field(default_factory=GivenStart)

    def draw(self, rivals: Sequence[Clusters] = (), enough: bool = False) -> FiniteMixture[Any]:
        """A start, which is another at each call. The arguments are `SplitMergeSearch.run`'s."""
        if whole := self.given.whole():
            return self.target.start(whole, self.rows)
        first, clusters = self._found(self._sample, self.target, rivals, enough)
        if self.given.means is not None:
            return first

        def with_weights(weights: np.ndarray) -> Clusters:
            # These weights already allow for the outliers or the errors, so Gaussians will do.
            sample = self.sampler(Rows(self.rows.X, weights, backend=self.rows.backend))
            return self._found(sample, Target(self.proposer), rivals, enough)[1]

        others = []
        if self.target.background or self.target.family.heavy_tailed:
            others += _trimmed(clusters, self.rows, with_weights)
        if self.rows.errors is not None:
            others.append(with_weights(_favouring_small_errors(self.rows, self.rows.errors)))
        if self.rows.labels is None:
            starts = [first, *map(self._start, others)]
        else:
            numbered = [_numbered(each, self.rows) for each in [clusters, *others]]
            starts = [*map(self._start, [*numbered, _at_labels(numbered[0], self.rows)])]
        start = self._best([self._short_run(each) for each in starts]) if starts[1:] else first
        return self._pruned(start) if self.searches else start

    @cached_property
    def _sample(self) -> Sample:
        return self.sampler(self.rows)

    def _start(self, clusters: Clusters) -> FiniteMixture[Any]:
        return self.target.start(clusters, self._sample.rows)

    def _found(
        self, sample: Sample, target: Target, rivals: Sequence[Clusters], enough: bool
    ) -> tuple[FiniteMixture[Any], Clusters]:
        """A start for the `target` on a sample, and its clusters."""
        mixture = None
        few = 1 < sample.k <= min(FEW_COMPONENTS, MOST_SHARES // len(sample.points))
        if self.searches and few:
            mixture, clusters = self._searched(sample, target, rivals, enough)
        else:
            clusters = sample.start(self.proposer, self.method, self.given.means)
            if self.method == "kmeans" and self.given.empty:
                clusters = self._with_broad_tails(clusters, sample)
        if not self.given.empty:
            mixture = None
            clusters = self.given.over(clusters)
        return mixture or target.start(clusters, sample.rows), clusters

    def _with_broad_tails(self, clusters: Clusters, sample: Sample) -> Clusters:
        """k-means spends centres on far rows, a few each, and leaves none for new far rows."""
        judge = replace(RoundedGaussian.of(self.proposer, self.rounding), n_rows=len(sample.points))
        pooled = judge.pooled(Moments.of(clusters.weights, clusters.family.gaussians))
        return clusters if pooled is None else mixture_of(pooled, self.proposer)

    def _searched(
        self, sample: Sample, target: Target, rivals: Sequence[Clusters], enough: bool
    ) -> tuple[FiniteMixture[Any] | None, Clusters]:
        """What the search found, unless that is only the clusters' Gaussians; and the clusters."""
        if not enough and (count := wide.n_axes(sample, self.proposer)):
            found = wide.search(sample, self.proposer, self.rounding, count, rivals, self.row_share)
            return None, found
        search_on = partial(
            SplitMergeSearch,
            proposer=RoundedGaussian.of(self.proposer, self.rounding),
            target=target,
            row_share=self.row_share,
            jitter=self.jitter,
        )
        search = search_on(sample)
        mixture, clusters = search.run(rivals, enough)
        least = sample.least_weight(self.proposer.diagonal)
        if not enough and clusters.weights.min() <= least and (larger := sample.enlarged()):
            mixture, clusters = search_on(larger).resume(mixture, 2 * least)
        return None if search.gaussian else mixture, clusters

    def _short_run(self, start: FiniteMixture[Any]) -> Fit:
        return accelerated_em(partial(expect, rows=self.rows), start, max_iter=_SHORT_RUN)

    def _best(self, fits: Sequence[Fit]) -> FiniteMixture[Any]:
        """The likeliest. With heavy tails, an outlier counts the same wherever it is put.

        Outliers that are far enough always gain by a component of their own, at a cluster's cost.
        """
        if self.target.family.heavy_tailed:
            rows = self.rows.positive()
            masses = rows.masses
            densities = np.array([fit.mixture.infer(rows, "log_density") for fit in fits], float)
            typical = np.quantile(densities[0], 0.5, weights=masses, method="inverted_cdf")
            least = typical - _FAR * (rows.X.shape[1] + 2)
            scores = np.maximum(densities, least) @ masses / masses.sum()
            fits = list(compress(fits, scores > scores.max() - _CLEAR))
        return best_of(fits).mixture

    def _pruned(self, start: FiniteMixture[Any]) -> FiniteMixture[Any]:
        """The start, simplified for as long as the objective rises.

        The steps that EM itself needs to empty a spare component grow with the rows.
        """
        if not start.family.prunes:
            return start
        fit = self._short_run(start)
        while True:
            for weights, family in islice(fit.mixture.family.simpler(fit.expectation), _TRIES):
                trial = self._short_run(
                    FiniteMixture(weights, family, start.n_features, fit.mixture.background)
                )
                if trial.lower_bound > fit.lower_bound:
                    fit = trial
                    break
            else:
                return fit.mixture


def _trimmed(
    first: Clusters, rows: Rows, with_weights: Callable[[np.ndarray], Clusters]
) -> list[Clusters]:
    """Clusters of the rows where the last start was densest, in turn.

    Outliers may take a component of the first, but it is a thin one. The first is still needed for
    a true cluster that is thin.
    """
    kept = np.flatnonzero(rows.masses)
    scored = Rows(rows.positive().X, backend=rows.backend)
    found: list[Clusters] = []
    for share in _TRIMMED:
        densities = (found[-1] if found else first).infer(scored, "log_density")
        least = np.quantile(densities, share, weights=rows.masses[kept], method="inverted_cdf")
        weights = rows.masses.copy()
        weights[kept[densities < least - _ROUNDING]] = 0
        found.append(with_weights(weights))
    return found


def _favouring_small_errors(rows: Rows, errors: np.ndarray) -> np.ndarray:
    """Weights that play down badly measured rows, which look like a wide cluster."""
    masses = rows.masses
    variances = covariance.diagonals(observed_errors(rows.X, errors)).astype(np.float64)
    sizes = variances @ (1 / np.maximum(masses @ variances / masses.sum(), 1e-300))
    typical = np.quantile(sizes, 0.5, weights=masses, method="inverted_cdf") + 1e-12
    return masses * (typical / (typical + sizes)) ** 2


def _labelled(rows: Rows) -> Rows:
    assert rows.labels is not None
    return replace(rows[(rows.labels >= 0) & (rows.masses > 0)], errors=None)


def _numbered(clusters: Clusters, rows: Rows) -> Clusters:
    """The clusters, numbered to agree with the known labels as far as they can."""
    known = _labelled(rows)
    assert known.labels is not None
    shares = clusters.infer(replace(known, labels=None), "responsibilities")
    votes = np.zeros((clusters.n_components,) * 2)
    np.add.at(votes, known.labels, known.masses[:, None] * shares)
    return reordered(clusters, linear_sum_assignment(votes, maximize=True)[1])


def _at_labels(clusters: Clusters, rows: Rows) -> Clusters:
    """Equal clusters at the means of the labelled rows, where there are any."""
    gaussians = clusters.family.gaussians
    count = clusters.n_components
    own = expect(clusters, _labelled(rows)).statistics
    means = np.where(own.counts[:, None] > 0, own.means, gaussians.means)
    pooled = np.tensordot(clusters.weights, gaussians.each(gaussians.stack), 1)
    stack = np.repeat(pooled[None], len(gaussians.stack), 0)
    family = clusters.family.at(gaussians.like(means, stack))
    return FiniteMixture(np.full(count, 1 / count), family, clusters.n_features)
