"""The mixture that EM starts from. Nothing here depends on the columns' units or offsets."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mixtura._parallel import ordered_map
from mixtura.core import covariance
from mixtura.core.buffers import row_blocks, working_type
from mixtura.core.columns import column_moments
from mixtura.core.em import run_em
from mixtura.core.expectation import assigned_grams, expect, label_moments, unpack_grams
from mixtura.core.mixture import Mixture
from mixtura.core.moments import Moments
from mixtura.core.recovery import reseed
from mixtura.core.seeding import PackedRows, nearest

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
_RACE_CELLS = 1 << 24


@dataclass(frozen=True)
class _Partition:
    labels: np.ndarray
    #: Each column's standard deviation within clusters.
    widths: np.ndarray
    #: The log-likelihood of rows and labels, up to a constant, with diagonal covariances.
    score: float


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
        self,
        floor: float | np.ndarray,
        covariance_type: str = "full",
        method: str = "kmeans",
        zero_means: bool = False,
        means: np.ndarray | None = None,
    ) -> Mixture:
        """A mixture by one of `METHODS`, or around the given `means`."""
        diagonal = covariance.is_diagonal(covariance_type)

        def mixture_of(moments: Moments) -> Mixture:
            if not moments.counts.all():
                moments = reseed(moments, moments.counts == 0, zero_means)
            return moments.maximize(covariance_type, floor, zero_means)

        def near(means: np.ndarray) -> Mixture:
            labels = nearest(self.points, means, scale=self.scale, n_jobs=self.n_jobs)[0]
            return mixture_of(replace(self._around(labels, diagonal), means=means))

        if means is None and method == "random":
            return mixture_of(self._random_moments(diagonal))
        if means is not None or method != "kmeans":
            return near(self._seeds(method) if means is None else means)

        partitions = self._partitions()
        # On much larger data, a few iterations on the sample from every partition cost little.
        iterations = min(int(2 * self.ratio), _TRIAL_ITERATIONS)
        if iterations < 5 or not 1 < self.k <= _FEW_COMPONENTS:
            return mixture_of(self._around(_best(partitions).labels, diagonal))
        starts = [mixture_of(self._around(each.labels, diagonal)) for each in partitions]
        # k-means spends centres on the tails. Without clear clusters, dense parts repay more.
        starts += [near(self._seeds("random_from_data")) for _ in range(2)]
        weights: np.ndarray | None
        rows, weights, tol = self.rows, self.weights, _TRIAL_TOL
        wanted = min(_ROWS_PER_PARAMETER * starts[0].n_parameters, _RACE_CELLS // rows.shape[1])
        if self._is_part and wanted > 2 * self._size:
            starts = [mixture_of(self._around(_best(partitions).labels, diagonal)), starts[-1]]
            (rows, weights), iterations, tol = self._more_rows(wanted), _RACE_ITERATIONS, 1e-3
        e_step = partial(expect, X=rows, weights=weights, n_jobs=1)
        trial = partial(
            run_em, e_step, floor=floor, max_iter=iterations, tol=tol, zero_means=zero_means
        )
        fits = ordered_map(trial, starts, n_jobs=self.n_jobs)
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

    def _partitions(self) -> list[_Partition]:
        """Runs of k-means that weigh the columns differently.

        A column's standard deviation includes the gaps between clusters, so scaling by it plays
        down the very columns that separate them. One run closes the gaps between a column's
        values instead, and the later ones use the widths of the best clusters so far.
        """
        if self.k == 1:
            return [_Partition(np.zeros(len(self.points), np.int32), self.scale, 0.0)]
        spacings, occupied = self.scale.copy(), self.scale.copy()
        for j, column in enumerate(self.points.T):
            gaps = np.sort(np.diff(np.unique(column)))
            if len(gaps):
                spacings[j] = gaps[(len(gaps) - 1) // 2]
                occupied[j] = min(occupied[j], spacings[j] * (len(gaps) + 1) / 2)

        def runs(*scales: np.ndarray) -> list[_Partition]:
            tasks = [(scale, np.random.default_rng(self.rng.integers(2**63))) for scale in scales]
            run = partial(self._partition, spacings**2 / 12)
            return list(ordered_map(lambda task: run(*task), tasks, n_jobs=self.n_jobs))

        found = runs(self.scale, occupied)
        if self.k <= _FEW_COMPONENTS:
            found += runs(*[_best(found).widths] * 2)
        return found

    def _partition(
        self, blur: np.ndarray, scale: np.ndarray, rng: np.random.Generator
    ) -> _Partition:
        """`blur`, the variance of rounding, keeps tied values from scoring without bound."""
        labels = self._packed(scale).cluster(self.k, rng)
        moments = label_moments(self.points, labels, self.k, self.weights, diagonal=True)
        shares, variances = moments.counts / moments.weight, moments.variances
        pooled = shares @ variances + blur
        variances += blur + pooled / (np.bincount(labels, minlength=self.k)[:, None] + 1)
        score = shares @ (np.log(shares + 1e-300) - 0.5 * np.log(variances).sum(1))
        return _Partition(labels, np.sqrt(pooled), float(score))

    def _packed(self, scale: np.ndarray) -> PackedRows:
        # Only with many centres is float32's speed worth compiling the kernels for.
        dtype = working_type(self.rows) if self.k > _FEW_COMPONENTS else np.float64
        return PackedRows(((self.points - self.centre) / scale).astype(dtype), self.weights)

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
    floor: float | np.ndarray,
    covariance_type: str = "full",
    method: str = "kmeans",
    zero_means: bool = False,
) -> Mixture:
    """A start for EM on X (n, d), found on a sample of its rows."""
    return Sample(X, k, weights, rng).start(floor, covariance_type, method, zero_means)


def _best(partitions: list[_Partition]) -> _Partition:
    """The first of the best. Scores that differ by rounding alone are a tie, in any units."""
    top = max(each.score for each in partitions)
    return next((each for each in partitions if each.score > top - 1e-5), partitions[0])
