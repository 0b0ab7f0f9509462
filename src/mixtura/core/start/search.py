"""Looking for the best optimum: a race among starts, and then moves that leave a local one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice
from operator import add

import numpy as np

from mixtura.core import covariance
from mixtura.core.em.blurred import Blurred
from mixtura.core.em.fit import Fit, best_of
from mixtura.core.em.loop import accelerated_em
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments, scaled
from mixtura.core.start.moves import Change, Moves
from mixtura.core.start.sample import Sample

#: A merge, or None, and a split. Together they keep the number of components.
Move = tuple[Change | None, Change]

# Iterations of accelerated EM: for a start from k-means or a rival, the winner, and after a move.
_RACE, _RIVAL, _SETTLE, _TRIAL = 4, 2, 4, 3
_TOL = 1e-2
# In nats a row: the least that a move must gain.
_WORTHWHILE = 1e-3
# The search ends after this many moves in a row have failed.
_TRIES = 3
# EM recovers much of what a merge loses, so a merge may lose this many times what its split gains.
_HOPE = 3.0
# k-means would split on a column of few values, so its scale includes this many times its blur.
_DISCOUNT = 12
# The search may take as long as this many E-steps on all the data, or that many on the sample.
_STEPS, _MOST_STEPS = 150, 600


class Search:
    """One search on a sample. `row_share` is as for `run_em`."""

    def __init__(self, sample: Sample, step: Blurred, row_share: float) -> None:
        step = replace(step, rows=len(sample.points))
        self.sample, self.step, self.row_share = sample, step, row_share
        self.moves = Moves(sample, step)
        self.steps_left = min(_STEPS * sample.ratio, _MOST_STEPS)

    def run(self, rivals: Sequence[Mixture] = (), enough: bool = False) -> Mixture:
        """The best mixture found. `rivals` are more starts, of any covariance type.

        If they are `enough`, the best of them is taken as it is.
        """
        fits = [] if enough else self._clustered()
        fits += [] if enough else self._pooled(best_of(fits))
        fits += [self._climb(self._like(each), _RIVAL) for each in rivals]
        return self.resume(best_of(fits).mixture, enough)

    def resume(self, start: Mixture, enough: bool = False) -> Mixture:
        """The best mixture that moves lead to from this start, unless it is `enough`."""
        fit = self._climb(start, _SETTLE)
        while not enough and self.steps_left > 0 and (better := self._improved(fit)):
            fit = better
        # Starts that reach one optimum differ in their order, and rounding picks the winner.
        mixture, d = fit.mixture, fit.mixture.n_features
        return mixture._of(np.argsort(mixture.means @ (0.618 ** np.arange(d) / self.sample.scale)))

    def _clustered(self) -> list[Fit]:
        """A short run from k-means in each of several bases, since any one can hide the clusters.

        They are standardised columns, the columns as they come, whitened rows, and rows whitened
        within the best clusters so far.
        """
        sample, step = self.sample, self.step
        widened = step.floor + _DISCOUNT * step.blur
        fits: dict[bytes, Fit] = {}

        def run(basis: np.ndarray) -> None:
            labels = sample.clustered(basis)
            _, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
            if (partition := firsts[places].tobytes()) not in fits:
                moments = sample.around(labels, step.diagonal)
                fits[partition] = self._climb(sample.mixture_of(moments, step), _RACE)

        def whitener(moments: Moments) -> np.ndarray:
            stack = moments.scatters.sum(0, keepdims=True) / moments.weight
            covariance.diagonals(stack)[:] += widened + 1e-12 * sample.scale**2
            return covariance.inverse_roots(covariance.repaired_roots(stack))[0]

        scale = np.sqrt(sample.scale**2 + _DISCOUNT * step.blur)
        run(1 / scale)
        run(sample.scale / scale / scale.max())
        if not step.diagonal:
            run(whitener(sample.around(np.zeros(len(sample.points), np.intp), False)))
        run(whitener(Moments.of(best_of(fits.values()).mixture)))
        return list(fits.values())

    def _pooled(self, fit: Fit) -> list[Fit]:
        """A short run with the slight components as one, if k-means has spent several on tails."""
        moments = fit.moments
        assert moments is not None
        slight = np.flatnonzero(self.step.slight(moments * (1 / moments.weight), self.sample.k))
        if len(slight) < 2:
            return []
        one = reduce(add, (moments[[each]] for each in slight))
        moments = moments.replaced(slight, Moments.joined([one, *[one * 0] * (len(slight) - 1)]))
        return [self._climb(self.sample.mixture_of(moments, self.step), _RACE)]

    def _like(self, rival: Mixture) -> Mixture:
        """A start of the right type and size. A smaller one has its heaviest component split."""
        stack = rival.full_covariances
        stack = covariance.diagonals(stack) if self.step.diagonal else stack
        moments = Moments(rival.weights, rival.means, scaled(stack, rival.weights))
        spare = [moments[[0]] * 0] * (self.sample.k - rival.n_components)
        return self.sample.mixture_of(Moments.joined([moments, *spare]), self.step)

    def _improved(self, fit: Fit) -> Fit | None:
        assert fit.moments is not None
        weight, least = fit.moments.weight, _WORTHWHILE + self._luck(fit.mixture)
        for plan in islice(_plans(*self.moves.changes(fit.mixture)), _TRIES):
            changes = [change for move in plan for change in move if change]
            places = [k for change in changes for k in change.group]
            new = Moments.joined([change.moments for change in changes]) * weight
            trial = self._climb(self.step(fit.moments.replaced(places, new), fit.mixture), _TRIAL)
            if trial.lower_bound > fit.lower_bound + least:
                for _, split in plan:
                    self.moves.forget(split.group)
                return trial
        return None

    def _luck(self, mixture: Mixture) -> float:
        """About what the best of k splits gains on a sample by chance, and not on all the rows."""
        sample, k = self.sample, mixture.n_components
        nats = 2 * math.sqrt(mixture.n_parameters / k * math.log(k))
        return nats / len(sample.points) * (1 - 1 / sample.ratio)

    def _climb(self, start: Mixture, iterations: int) -> Fit:
        sample = self.sample

        def e_step(mixture: Mixture) -> Moments:
            self.steps_left -= 1
            return self.step.expect(mixture, sample.rows, sample.weights, sample.n_jobs)

        return accelerated_em(
            e_step, self.step, start, max_iter=iterations, tol=_TOL, row_share=self.row_share
        )


def _plans(merges: list[Change], splits: list[Change]) -> Iterator[list[Move]]:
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
    sure, used = [], set[int]()
    for _, split in singles:
        if (found := move(split, used)) and gain(found) > _WORTHWHILE:
            sure.append(found)
            used.update(k for part in found if part for k in part.group)
    if len(sure) > 1:
        yield sure
    for merge, split in singles:
        if gain((merge, split)) > _WORTHWHILE or (merge and -merge.gain < _HOPE * split.gain):
            yield [(merge, split)]
