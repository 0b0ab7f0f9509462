"""Fitting one Gaussian, and two, to each of many sets of rows at once."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mixtura._parallel import ordered_map
from mixtura.core import covariance
from mixtura.core.backend import Backend, label_moments
from mixtura.core.buffers import row_blocks
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.families.rounded import RoundedGaussian
from mixtura.core.moments import Moments, scaled
from mixtura.core.start.cuts import n_cuts, projections, upper_sides

#: The indices of some rows, and their weights.
RowSet = tuple[np.ndarray, np.ndarray]

# EM steps for every cut of a set, and then for its best.
_STEPS = 2, 4
# What gathering, cutting and sorting a cell costs, in multiply-adds.
_ROW_WORK = 50


class RowSets:
    """Sets of the complete rows X, with their `moments`. `likelihoods` are under one Gaussian."""

    def __init__(
        self,
        X: np.ndarray,
        sets: Sequence[RowSet],
        moments: Moments,
        rounded: RoundedGaussian,
        backend: Backend,
    ) -> None:
        self.X = X
        self.sets = sets
        self.rounded = rounded
        self.backend = backend
        # Other constraints tie a set to the rest of the mixture, and are left to the trial.
        self.tied = rounded.covariance_type == "tied"
        floor = rounded.floor + (0 if rounded.least is None else rounded.least)
        self.free = Gaussian("full" if self.tied else rounded.covariance_type, floor)
        self._row_weights = np.array([w @ w / w.sum() for _, w in sets])
        self.moments = moments
        self.one = one = self.free.estimate(self.moments)
        traces = (1 - one.precision_diagonals * (floor - rounded.rounding)).sum(1)
        volumes = np.log(covariance.diagonals(one.roots) * math.sqrt(2 * math.pi)).sum(1)
        self.likelihoods = -self.moments.counts * (volumes + traces / 2)

    def halves(
        self, chosen: np.ndarray, noise: np.ndarray | None, scale: np.ndarray
    ) -> tuple[Moments, np.ndarray]:
        """The moments of two components for each `chosen` set, in turn, and each set's likelihood.

        `noise` is standard normal draws like X, if any column is rounded. `scale` (d,) is what the
        columns are divided by to say which axis is the longest.
        """
        d = self.X.shape[1]
        size = np.mean([len(self.sets[index][0]) for index in chosen])
        work = int(n_cuts(d) * size * d * (_ROW_WORK + (1 if self.one.diagonal else d)))
        parts = (chosen[block] for block in row_blocks(len(chosen), work, min_rows=1))
        found = ordered_map(partial(self._halves, noise, scale), parts, n_jobs=self.backend.n_jobs)
        moments, likelihoods = zip(*found, strict=True)
        return Moments.joined(moments), np.concatenate(likelihoods)

    def _halves(
        self, noise: np.ndarray | None, scale: np.ndarray, chosen: np.ndarray
    ) -> tuple[Moments, np.ndarray]:
        cuts = n_cuts(self.X.shape[1])
        parents = np.repeat(chosen, cuts)
        rows, weights, sizes = self._gathered(parents)
        values = np.concatenate(
            [self._projections(index, noise, scale) for index in chosen], axis=None
        )
        labels = 2 * np.repeat(np.arange(len(parents)), sizes) + upper_sides(values, weights, sizes)
        count = 2 * len(parents)
        halves = label_moments(
            self.backend, rows, labels, count, weights, diagonal=self.one.diagonal
        )
        halves, likelihoods = self._run_em(halves, parents, rows, weights, sizes, _STEPS[0])
        best = likelihoods.reshape(-1, cuts).argmax(1) + cuts * np.arange(len(chosen))
        halves = halves[np.ravel(2 * best[:, None] + [0, 1])]
        halves, likelihoods = self._run_em(halves, chosen, *self._gathered(chosen), _STEPS[1])
        return self._shrunk(halves, chosen), likelihoods

    def _gathered(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, weights = zip(*(self.sets[index] for index in indices), strict=True)
        sizes = np.array(list(map(len, rows)))
        return self.X.take(np.concatenate(rows), 0), np.concatenate(weights), sizes

    def _projections(self, index: int, noise: np.ndarray | None, scale: np.ndarray) -> np.ndarray:
        rows, weights = self.sets[index]
        one = self.one
        offsets = self.X.take(rows, 0) - one.means[index]
        whitener = one.whiteners[index]
        if noise is not None:
            # Gaps between a column's few values would pass for a gap between clusters. So noise
            # takes over much of its variance.
            variances = covariance.diagonals(one.stack)[index]
            own = np.maximum(1 - self.rounded.rounding / variances, 0)
            offsets = offsets * own**1.5 + noise.take(rows, 0) * np.sqrt(variances * (1 - own**4))
        if one.diagonal:
            longest = np.arange(len(scale)) == np.argmin(whitener * scale)
            return projections(offsets * whitener, weights, longest, None)
        root = one.roots[index] / scale[:, None]
        longest = np.linalg.eigh(root.T @ root)[1][:, -1]
        return projections(offsets @ whitener.T, weights, longest, root)

    def _shrunk(self, halves: Moments, parents: np.ndarray) -> Moments:
        """With one more row in each half, as broad as the set: a few flat rows gain little."""
        twice = np.repeat(parents, 2)
        row = self._row_weights[twice]
        means = np.where(halves.counts[:, None] > 0, halves.means, self.one.means[twice])
        return Moments(
            halves.counts + row, means, halves.scatters + scaled(self.one.stack[twice], row)
        )

    def _run_em(
        self,
        halves: Moments,
        parents: np.ndarray,
        rows: np.ndarray,
        weights: np.ndarray,
        sizes: np.ndarray,
        steps: int,
    ) -> tuple[Moments, np.ndarray]:
        """EM on one large mixture, in which the rows of each run meet only their own two halves."""
        pairs = np.arange(2 * len(parents)).reshape(-1, 2)
        ends = sizes.cumsum()
        for _ in range(steps):
            halves = self._shrunk(halves, parents)
            if self.tied:
                other = halves[pairs[:, ::-1].ravel()]
                own = halves.counts / (halves.counts + other.counts)
                halves = replace(halves, scatters=scaled(halves.scatters + other.scatters, own))
            shares = halves.counts / halves.weight
            two = self.free.estimate(halves)
            log_weights = self.rounded.at(two).tilted(np.log(shares))
            halves, likelihoods = self.backend.paired_e_step(two, log_weights, rows, weights, ends)
        # Each pair's own weights sum to less than 1.
        shifts = self.moments.counts[parents] * np.log(shares[pairs].sum(1))
        return halves, np.nan_to_num(likelihoods - shifts, nan=-np.inf)
