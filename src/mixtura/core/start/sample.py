"""The mixture that EM starts from. Nothing here depends on the columns' units or offsets."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from mixtura._parallel import ordered_map
from mixtura.core.buffers import row_blocks, working_type
from mixtura.core.columns import column_moments
from mixtura.core.em.expectation import assigned_grams, expect, label_moments, unpack_grams
from mixtura.core.em.loop import Fit, run_em
from mixtura.core.em.m_step import MStep
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments
from mixtura.core.start.kmeans import PackedRows, nearest
from mixtura.core.start.partitions import best_partition, partitions

METHODS = ("kmeans", "k-means++", "random", "random_from_data")

# With more components, luck averages out over them, and trying several starts gains little.
_FEW_COMPONENTS = 256
_TRIAL_ITERATIONS = 100
# Iterations on the sample are cheap, so they go on across plateaus where a fit would stop.
_TRIAL_TOL = 1e-4
# With fewer rows than this for each parameter, a trial rewards the start that overfits most.
# Then two starts run on more rows, for long enough that a slow one can overtake.
_ROWS_PER_PARAMETER = 2
_RACE_ITERATIONS = 15
_RACE_TOL = 1e-3
_RACE_CELLS = 1 << 24


class Sample:
    """Distinct weighted rows that stand for the data while a start is chosen.

    They are sorted, so a table that is taken whole gives the same start in any order, and with
    repeated rows as with weights. For k-means, a missing cell takes its column's mean.
    """

    def __init__(
        self,
        X: np.ndarray,
        k: int,
        weights: np.ndarray | None,
        rng: np.random.Generator,
        columns: tuple[np.ndarray, np.ndarray] | None = None,
        n_jobs: int | None = None,
        stands_for: int | None = None,
    ) -> None:
        self.k, self.rng, self._X, self._all_weights = k, rng, X, weights
        self.centre, variances = columns or column_moments(X, weights)
        self.scale = np.sqrt(np.where(variances > 0, variances, 1.0))
        size = max(8192, 32 * k, min(65536, k * max(64, 12 * X.shape[1])))
        self._size, self._varying = size, int(np.count_nonzero(variances))
        n = len(X) if weights is None else np.count_nonzero(weights)
        #: How many times larger the data is. X may be a coreset that `stands_for` more rows.
        self.ratio = (stands_for or n) / min(n, size)
        self._is_part = n > 2 * size
        if n > size:
            rows, masses = self._draw(size)
        else:
            rows = np.arange(n) if weights is None else np.flatnonzero(weights)
            masses = np.ones(n) if weights is None else weights[rows]
        points = np.where(np.isnan(X[rows]), self.centre, X[rows])
        order = np.lexsort(points.T)
        points = points[order]
        firsts = np.flatnonzero(np.r_[True, (points[1:] != points[:-1]).any(1)])
        self.points, self.weights = points[firsts], np.add.reduceat(masses[order], firsts)
        self.rows = X[rows[order[firsts]]]
        self.n_jobs = n_jobs if self.points.size * k > 100_000 else 1

    def start(
        self, m_step: MStep, method: str = "kmeans", means: np.ndarray | None = None
    ) -> Mixture:
        """A mixture by one of `METHODS`, or around the given `means`."""
        diagonal = m_step.diagonal

        def mixture_of(moments: Moments) -> Mixture:
            if not moments.counts.all():
                moments = m_step.reseed(moments, moments.counts == 0)
            return m_step(moments)

        if means is None and method == "kmeans":
            run = partial(run_em, m_step=m_step)
            return self._from_kmeans(mixture_of, diagonal, run)
        if means is None and method == "random":
            return mixture_of(self._random_moments(diagonal))
        return mixture_of(self._near(self._seeds(method) if means is None else means, diagonal))

    def _from_kmeans(
        self, mixture_of: Callable[[Moments], Mixture], diagonal: bool, run: Callable[..., Fit]
    ) -> Mixture:
        """The best partition's mixture or, on much larger data, the winner of a trial by EM."""
        few = self.k <= _FEW_COMPONENTS
        found = partitions(
            lambda scale, rng: self._packed(scale).cluster(self.k, rng),
            self.points,
            self.weights,
            self.k,
            self.scale,
            self.rng,
            rerun=few,
            n_jobs=self.n_jobs,
        )
        best = mixture_of(self._around(best_partition(found).labels, diagonal))
        iterations = min(int(2 * self.ratio), _TRIAL_ITERATIONS)
        if iterations < 5 or self.k == 1 or not few:
            return best
        # k-means spends centres on the tails. Without clear clusters, dense parts repay more.
        seeds = [self._seeds("random_from_data") for _ in range(2)]
        wanted = min(_ROWS_PER_PARAMETER * best.n_parameters, _RACE_CELLS // self.rows.shape[1])
        if self._is_part and wanted > 2 * self._size:
            rival = mixture_of(self._near(seeds[-1], diagonal))
            race = partial(run, max_iter=_RACE_ITERATIONS, tol=_RACE_TOL)
            return self._winner(race, [best, rival], *self._more_rows(wanted))
        moments = [self._around(each.labels, diagonal) for each in found]
        moments += [self._near(means, diagonal) for means in seeds]
        trial = partial(run, max_iter=iterations, tol=_TRIAL_TOL)
        return self._winner(trial, map(mixture_of, moments), self.rows, self.weights)

    def _winner(
        self,
        run: Callable[..., Fit],
        starts: Iterable[Mixture],
        rows: np.ndarray,
        weights: np.ndarray | None,
    ) -> Mixture:
        e_step = partial(expect, X=rows, weights=weights, n_jobs=1)
        fits = ordered_map(lambda start: run(e_step, start=start), starts, n_jobs=self.n_jobs)
        return max(fits, key=lambda fit: fit.lower_bound).mixture

    def _more_rows(self, size: int) -> tuple[np.ndarray, np.ndarray | None]:
        if 2 * size >= len(self._X):
            return self._X, self._all_weights
        rows, masses = self._draw(size)
        return self._X[rows], masses

    def _draw(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw half by weight and half by squared distance, which keeps small, far clusters."""
        X, weights, varying = self._X, self._all_weights, self._varying
        total = len(X) if weights is None else weights.sum()
        rows, masses = [], []
        for block in row_blocks(len(X), 0):
            distances = nearest(X[block], self.centre[None], scale=self.scale, n_jobs=1)[1]
            # An incomplete row's distance is infinite here, and it counts as typical.
            distances = np.where(np.isfinite(distances), distances / max(varying, 1), 1.0)
            mass = np.ones(len(distances)) if weights is None else weights[block]
            chance = np.minimum(1, mass * (1 + distances) * (size / (2 * total)))
            kept = np.flatnonzero(self.rng.random(len(chance)) < chance)
            rows.append(block.start + kept)
            masses.append(mass[kept] / chance[kept])
        return np.concatenate(rows), np.concatenate(masses)

    def _seeds(self, method: str) -> np.ndarray:
        if method == "k-means++":
            return self.points[self._packed(self.scale).plusplus(self.k, self.rng)]
        chances = self.weights / self.weights.sum()
        return self.rng.choice(self.points, self.k, replace=len(chances) < self.k, p=chances)

    def _packed(self, scale: np.ndarray) -> PackedRows:
        # Only with many centres is float32's speed worth compiling the kernels for.
        dtype = working_type(self.rows) if self.k > _FEW_COMPONENTS else np.float64
        return PackedRows(((self.points - self.centre) / scale).astype(dtype), self.weights)

    def _near(self, means: np.ndarray, diagonal: bool) -> Moments:
        labels = nearest(self.points, means, scale=self.scale, n_jobs=self.n_jobs)[0]
        return replace(self._around(labels, diagonal), means=means)

    def _around(self, labels: np.ndarray, diagonal: bool) -> Moments:
        """The clusters' moments. A small one is blended with d rows of the average covariance.

        It would otherwise start flat, and never gain another row.
        """
        moments = label_moments(self.points, labels, self.k, self.weights, diagonal=diagonal)
        members, d = np.bincount(labels, minlength=self.k), self.points.shape[1]
        small = np.flatnonzero((members > 0) & (members <= 2 * d))
        if len(small):
            used = members > 0
            average = np.tensordot(1 / moments.counts[used], moments.scatters[used], 1) / used.sum()
            for k in small:
                blend = d / (d + members[k])
                moments.scatters[k] += blend * (moments.counts[k] * average - moments.scatters[k])
        return moments

    def _random_moments(self, diagonal: bool) -> Moments:
        anchors, step = np.tile(self.centre, (self.k, 1)), max(1, (1 << 18) // self.k)

        def grams(rows: slice) -> np.ndarray:
            shares = self.rng.random((len(self.points[rows]), self.k))
            shares *= (self.weights[rows] / shares.sum(1))[:, None]
            components = np.broadcast_to(np.arange(self.k), shares.shape)
            return assigned_grams(self.points[rows], components, shares, anchors, diagonal)

        total = grams(slice(step))
        for start in range(step, len(self.points), step):
            total += grams(slice(start, start + step))
        return Moments.about(anchors, *unpack_grams(total, len(self.centre)))


def initial_mixture(
    X: np.ndarray,
    k: int,
    weights: np.ndarray | None = None,
    *,
    rng: np.random.Generator,
    m_step: MStep,
    method: str = "kmeans",
) -> Mixture:
    """A start for EM on X (n, d), found on a sample of its rows."""
    return Sample(X, k, weights, rng).start(m_step, method)
