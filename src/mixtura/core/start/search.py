"""Looking for the best optimum: a race among starts, and then moves that leave a local one.

The moves are those of split-and-merge EM (Ueda, Nakano, Ghahramani and Hinton, 2000). The
constants were tuned on the generator of `benchmarks/mixtures/suite.py`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from mixtura.core import covariance
from mixtura.core.backend import soft_moments
from mixtura.core.em.fit import Fit, best_of
from mixtura.core.em.loop import accelerated_em
from mixtura.core.em.steps import expect
from mixtura.core.expectation import Expectation
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.families.rounded import RoundedGaussian
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.moments import Moments, scaled
from mixtura.core.rows.base import Rows
from mixtura.core.start.division import Division
from mixtura.core.start.moves import Change, Moves
from mixtura.core.start.sample import Sample, mixture_of
from mixtura.core.start.target import Clusters, Target, reordered

#: A merge, or None, and a split. Together they keep the number of components.
Move = tuple[Change | None, Change]

# Iterations of accelerated EM. More tell starts apart more surely, and make the search longer.
_FIRST_LOOK = 2
_AFTER_KMEANS = 4
_AFTER_RIVAL = 2
_AFTER_WINNER = 4
_AFTER_MOVE = 3
# EM leads from labellings that are this alike to one optimum, so only the first is tried.
_KIN = 0.7
# In nats a row. Optima that differ by less are not worth telling apart with longer runs.
_TOL = 1e-2
# In nats a row: the least that a move must gain.
_WORTHWHILE = 1e-3
# The search ends after this many moves in a row have failed.
_TRIES = 3
# EM recovers much of what a merge loses, so a merge may lose this many times what its split gains.
_MERGE_ALLOWANCE = 3.0
# k-means would split on a column of few values. So its variance is taken to be larger by a squared
# step, which is this many times the variance of its rounding.
_SQUARED_STEP = 12
# The search may take as long as this many E-steps on all the data.
_STEPS = 150
# However large the data, it takes no more than this many on the sample.
_MOST_STEPS = 600
# From this many cells times components, the kernels take most of a step, and float32 halves that.
_SINGLE_PRECISION_WORK = 2_000_000


class SplitMergeSearch:
    """One search on a sample, for the mixture that the `target`'s objective likes best.

    `proposer` makes Gaussians of clusters. `row_share` is as for `run_em`. With `jitter`, the
    sample's commonest values are spread out.
    """

    def __init__(
        self,
        sample: Sample,
        proposer: RoundedGaussian,
        target: Target,
        row_share: float,
        jitter: bool,
    ) -> None:
        self.sample = sample.jittered() if jitter else sample
        self.proposer = replace(proposer, n_rows=len(sample.points))
        self.target = replace(target, family=target.family.for_search(self.proposer))
        self.rows = self.sample.rows if target.family.real_valued else sample.rows
        #: Whether the mixtures that it finds are the proposer's own Gaussians.
        self.gaussian = self.target.family is self.proposer
        if sample.points.size * sample.k > _SINGLE_PRECISION_WORK:
            self.rows = self._in_single_precision()
        self.row_share = row_share
        self.moves = Moves(self.sample, self.proposer)
        self.steps_left = min(_STEPS * sample.ratio, _MOST_STEPS)
        self._divided: tuple[Fit, Division] | None = None

    def run(
        self, rivals: Sequence[Clusters] = (), enough: bool = False
    ) -> tuple[FiniteMixture[Any], Clusters]:
        """The best mixture found, and its clusters. `rivals` are more starts, of any type.

        If they are `enough`, the best of them is taken as it is.
        """
        iterations = _AFTER_RIVAL if len(rivals) > 1 or not enough else 1
        fits = [self._try(self._moments_like(each), iterations) for each in rivals]
        if enough:
            return self._result(best_of(fits))
        scales = column_scales(self.sample, self.proposer.rounding)
        labels = self.sample.clustered(1 / scales[0])
        first = self._try(self.sample.around(labels, self.proposer.diagonal), _FIRST_LOOK)
        fit = best_of([first, *fits])
        if not self._division(fit).is_slanted and self._is_final(fit):
            return self._result(fit)
        first = self._run_em(first.mixture, _AFTER_KMEANS - _FIRST_LOOK)
        raced = self._clustered(scales, labels, first)
        fits = [*raced, *fits]
        fit = best_of([*fits, *self._pooled(best_of(fits))])
        # Coordinates that stand for categories never look Gaussian. Agreement takes that place for
        # two components. Starts with more often agree on a wrong optimum.
        agreed = all(fit.lower_bound - each.lower_bound < _TOL for each in raced)
        two_coded = self.sample.coded and self.sample.k == 2
        if two_coded and agreed and not self._division(fit).overlaps:
            return self._result(fit)
        return self._result(self._moved(self._settled(fit)))

    def resume(
        self, start: FiniteMixture[Any], heaviest: float
    ) -> tuple[FiniteMixture[Any], Clusters]:
        """The best mixture that moves lead to from one that was found on a smaller sample.

        That sample could judge all but the components of up to the `heaviest` weight.
        """
        if self.gaussian:  # The other sample's proposer counts other rows.
            start = self.target.start(start, self.rows)
        self.moves.heaviest = heaviest
        return self._result(self._moved(self._run_em(start, _AFTER_RIVAL)))

    def _in_single_precision(self) -> Rows:
        """The rows in float32, if that moves them far less than any component is wide."""
        sample = self.sample
        with np.errstate(over="ignore"):
            single = self.rows.X.astype(np.float32)
        if self.target.family.real_valued and not sample.coded:
            sizes = np.abs(sample.centre) + sample.scale
            errors = np.finfo(np.float32).eps * sizes
            harmless = (errors**2 < self.proposer.floor).all() and (abs(np.log10(sizes)) < 20).all()
        else:  # A category must not move at all.
            harmless = np.array_equal(single, self.rows.X, equal_nan=True)
        return replace(self.rows, X=single) if harmless else self.rows

    def _is_final(self, fit: Fit) -> bool:
        """Whether a fit shows no sign that there is a better optimum."""
        division = self._division(fit)
        return not division.overlaps and division.looks_gaussian

    def _settled(self, fit: Fit) -> Fit:
        """The winner of the starts, after as many more iterations as it needs."""
        return fit if fit.converged else self._run_em(fit.mixture, _AFTER_WINNER)

    def _moved(self, fit: Fit) -> Fit:
        """Where the moves end: when no sign of a better optimum is left, or none of them gains."""
        while self.steps_left > 0 and not self._is_final(fit) and (better := self._improved(fit)):
            fit = better
        return fit

    def _result(self, fit: Fit) -> tuple[FiniteMixture[Any], Clusters]:
        # Starts that reach one optimum differ in their order, and rounding picks the winner.
        found = fit.mixture if self.gaussian else self._clusters(fit)[1]
        gaussians = found.family.gaussians
        direction = 0.618 ** np.arange(found.n_features) / self.sample.scale
        plain = Gaussian(gaussians.covariance_type, fitted=gaussians)
        clusters: Clusters = FiniteMixture(found.weights, plain, found.n_features)
        clusters = reordered(clusters, np.argsort(gaussians.means @ direction))
        return clusters if self.gaussian else fit.mixture, clusters

    def _division(self, fit: Fit) -> Division:
        if self._divided is None or self._divided[0] is not fit:
            cells = self.sample.cells if self.sample.coded else self.rows.X
            division = Division(self.sample, cells, self.proposer, *self._clusters(fit))
            self._divided = fit, division
        return self._divided[1]

    def _clustered(self, scales: list[np.ndarray], labels: np.ndarray, first: Fit) -> list[Fit]:
        """A short run from k-means in each of several bases, since any one can hide the clusters.

        They are the columns divided by each of the `scales`, whitened rows, and rows whitened
        within the best clusters so far. The `first` of those runs began from the `labels`.
        """
        sample = self.sample
        diagonal = self.proposer.diagonal
        squared_steps = _SQUARED_STEP * self.proposer.rounding
        tried = [labels]
        fits = [first]

        def run(basis: np.ndarray) -> None:
            found = sample.clustered(basis)
            if all(_kinship(found, each, sample.k) < _KIN for each in tried):
                tried.append(found)
                fits.append(self._try(sample.around(found, diagonal), _AFTER_KMEANS))

        def whitener(moments: Moments) -> np.ndarray:
            stack = moments.scatters.sum(0, keepdims=True) / moments.weight
            widening = self.proposer.floor + squared_steps + 1e-12 * sample.scale**2
            covariance.diagonals(stack)[:] += widening
            return covariance.inverse_roots(covariance.repaired_roots(stack))[0]

        for scale in scales[1:]:
            run(1 / scale)
        if not diagonal:
            run(whitener(sample.around(np.zeros(len(sample.points), np.intp), False)))
        best = self._clusters(best_of(fits))[1]
        within = whitener(Moments.of(best.weights, best.family.gaussians))
        if not (diagonal and any(_alike(1 / within, scale) for scale in scales)):
            run(within)
        return fits

    def _pooled(self, fit: Fit) -> list[Fit]:
        """A short run with the undersampled components as one, if k-means spent many on tails."""
        pooled = self.proposer.pooled(self._clusters(fit)[0])
        return [] if pooled is None else [self._try(pooled, _AFTER_KMEANS)]

    def _moments_like(self, rival: Clusters) -> Moments:
        """Those of a start of the right type and size. A smaller one gets empty components."""
        if self.sample.coded:
            moments = self._moments_under(rival, rival.n_components)
        else:
            gaussians = rival.family.gaussians
            stack = gaussians.variances if self.proposer.diagonal else gaussians.full_covariances
            moments = Moments(rival.weights, gaussians.means, scaled(stack, rival.weights))
        spare = [moments[[0]] * 0] * (self.sample.k - rival.n_components)
        return Moments.joined([moments, *spare])

    def _clusters(self, fit: Fit) -> tuple[Moments, FiniteMixture[Gaussian]]:
        """The moments of a fit's clusters, and the Gaussians that they make."""
        assert fit.expectation is not None
        if self.gaussian and self.rows.errors is None:
            return fit.expectation.statistics, fit.mixture
        moments = self._moments_under(fit.mixture, self.sample.k)
        return moments, mixture_of(moments, self.proposer)

    def _moments_under(self, mixture: FiniteMixture[Any], k: int) -> Moments:
        """Those of the sample's points in each of a mixture's k components."""
        sample = self.sample
        shares = mixture.infer(self.rows, "responsibilities")[:, :k]
        anchors = sample.points[shares.argmax(0)].astype(np.float64)
        shares = shares * sample.weights[:, None]
        return soft_moments(sample.backend, sample.points, shares, anchors, self.proposer.diagonal)

    def _improved(self, fit: Fit) -> Fit | None:
        """The first move that gains enough, if any of the most promising does."""
        division = self._division(fit)
        moments = division.statistics
        least = _WORTHWHILE + self._chance_gain(fit.mixture)
        merges, splits = self.moves.changes(division)
        for moves in islice(_candidate_moves(merges, splits), _TRIES):
            changes = [change for move in moves for change in move if change]
            places = [k for change in changes for k in change.group]
            new = Moments.joined([change.moments for change in changes]) * moments.weight
            trial = self._try(moments.replaced(places, new), _AFTER_MOVE, division.clusters.family)
            if trial.lower_bound > fit.lower_bound + least:
                for _, split in moves:
                    self.moves.forget(split.group)
                return trial
        return None

    def _chance_gain(self, mixture: FiniteMixture[Any]) -> float:
        """About what the best of k splits gains on a sample by chance, and not on all the rows."""
        k = mixture.n_components
        # Constrained covariances count in full, as they do in the splits that are proposed.
        size = (
            k - 1 + mixture.family.gaussians.n_parameters if self.gaussian else mixture.n_parameters
        )
        nats = 2 * math.sqrt(size / k * math.log(k))
        return nats / len(self.sample.points) * (1 - 1 / self.sample.ratio)

    def _try(self, moments: Moments, iterations: int, last: Gaussian | None = None) -> Fit:
        """A short run from clusters with these moments, which may be a change to the `last`."""
        clusters = mixture_of(moments, last or self.proposer)
        return self._run_em(self.target.start(clusters, self.rows), iterations)

    def _run_em(self, start: FiniteMixture[Any], iterations: int) -> Fit:
        def e_step(mixture: FiniteMixture[Any]) -> Expectation:
            self.steps_left -= 1
            return expect(mixture, self.rows)

        return accelerated_em(
            e_step, start, max_iter=iterations, tol=_TOL, row_share=self.row_share
        )


def column_scales(sample: Sample, rounding: np.ndarray) -> list[np.ndarray]:
    """What standardises the columns and then, if that differs, what leaves them as they come."""
    standard = np.sqrt(sample.scale**2 + _SQUARED_STEP * rounding)
    own = standard / sample.scale
    return [standard] if _alike(standard, own) else [standard, own * standard.max()]


def _kinship(one: np.ndarray, other: np.ndarray, k: int) -> float:
    """How alike two labellings are, however numbered: Jaccard's index of the worst match."""
    shared = np.bincount(one * k + other, minlength=k * k).reshape(k, k)
    sizes = shared.sum(1)
    either = sizes[:, None] + shared.sum(0) - shared
    return float((shared / np.maximum(either, 1)).max(1)[sizes > 0].min())


def _alike(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two scalings of the columns would lead k-means the same way."""
    return bool(np.log(one / other).std() < 0.1)


def _candidate_moves(merges: list[Change], splits: list[Change]) -> Iterator[list[Move]]:
    """All the moves that are sure to gain, at once; and then the best moves one by one."""

    def move(split: Change, used: set[int]) -> Move | None:
        if used & set(split.group):
            return None
        if len(split.group) == 2:
            return None, split
        taken = used | set(split.group)
        return next(((merge, split) for merge in merges if not taken & set(merge.group)), None)

    def gain(move: Move) -> float:
        return sum(part.gain for part in move if part)

    singles = sorted(filter(None, (move(split, set()) for split in splits)), key=gain, reverse=True)
    sure: list[Move] = []
    used: set[int] = set()
    for _, split in singles:
        if (found := move(split, used)) and gain(found) > _WORTHWHILE:
            sure.append(found)
            used.update(k for part in found if part for k in part.group)
    if len(sure) > 1:
        yield sure
    for merge, split in singles:
        recoverable = merge and -merge.gain < _MERGE_ALLOWANCE * split.gain
        if gain((merge, split)) > _WORTHWHILE or recoverable:
            yield [(merge, split)]
