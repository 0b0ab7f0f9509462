"""The Gaussian clusters that EM starts from. None depends on the columns' units or offsets."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from mixtura._checks import children
from mixtura.core.backend import label_moments, soft_moments
from mixtura.core.columns import column_moments
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.moments import Moments
from mixtura.core.rows.base import Rows
from mixtura.core.start import subspace
from mixtura.core.start.kmeans import PackedRows
from mixtura.core.start.partitions import best_partition, partitions

METHODS = ("kmeans", "k-means++", "random", "random_from_data")

#: With more components, chance averages out over them, and trying several starts gains little.
FEW_COMPONENTS = 256
# The smallest sample. A family with its own coordinates has no fused E-step, and so gets fewer.
_LEAST_ROWS = 8192
_LEAST_CODED_ROWS = 3072
# The largest sample. A larger one judges starts more surely, and makes the search as much longer.
_MOST_ROWS = 1 << 16
_MOST_CELLS = 1 << 24
#: The search holds each sampled row's share in each component.
MOST_SHARES = 1 << 24
# The rows for each column that a component needs for its halves to be judged.
_ROWS_TO_SPLIT = 8
# How much a sample grows for lack of them.
_GROWTH = 4
# Up to this many cells times components, waking threads costs more than they save.
_THREADED_WORK = 100_000
# From this many, k-means in float32 saves more than compiling its kernels once costs.
_SINGLE_PRECISION_WORK = 50_000_000


class Sample:
    """Distinct weighted rows that stand for the data while a start is chosen.

    They are sorted, so a table that is taken whole gives the same start in any order, and with
    repeated rows as with weights. For k-means, a missing cell takes its column's mean.

    Attributes
    ----------
    rows : Rows
        With their missing cells and errors, but no labels, which only number a start's components.
    cells, points, weights : array
        The rows' `coordinates`, the same with no cell missing, and their weights.
    coded : bool
        Whether those coordinates are other than the rows' own values.
    """

    def __init__(
        self,
        data: Rows,
        k: int,
        rng: np.random.Generator,
        columns: tuple[np.ndarray, np.ndarray] | None = None,
        stands_for: int | None = None,
        diagonal: bool = False,
        coordinates: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        self.k = k
        self.rng = rng
        self._data = data
        self._coordinates = coordinates
        means, variances = columns or column_moments(data.X, data.weights)
        self.centre, self.scale = self._own_units = _units(means, variances)
        self._varying = int(np.count_nonzero(variances))
        self._n = len(data) if data.weights is None else int(np.count_nonzero(data.weights))
        self._stands_for = stands_for or self._n
        first = data.X[:1]
        placed = coordinates(first)
        self.coded = placed is not first
        d = placed.shape[1]
        self._most = min(_MOST_ROWS, _MOST_CELLS // d, MOST_SHARES // k)
        # On fewer rows than there are parameters, the start that overfits most would win.
        wanted = k * (128 if diagonal else max(64, 12 * d, d * d // 2))
        least = _LEAST_CODED_ROWS if self.coded else _LEAST_ROWS
        size = max(least, 16 * k, min(wanted, _MOST_ROWS, _MOST_CELLS // d))
        # To leave out under half of the rows would save less than EM then spends on adding them.
        self.resized(self._n if self._n <= min(2 * size, self._most) else size)

    def resized(self, size: int) -> Self:
        """Take about this many rows of the data afresh, in place."""
        X, weights = self._data.X, self._data.weights
        n = self._n
        self._size = min(n, size)
        #: How many times larger the data is. X may be a coreset that `stands_for` more rows.
        self.ratio = self._stands_for / self._size
        if n > size:
            rows, masses = self._draw(size)
        else:
            rows = np.arange(n) if weights is None else np.flatnonzero(weights)
            masses = np.ones(n) if weights is None else weights[rows]
        cells = X.take(rows, 0)
        gaps = np.isnan(cells)
        points = np.where(gaps, self._own_units[0], cells) if gaps.any() else cells
        order, firsts = _distinct(points)
        taken = self._data[rows[order[firsts]]]
        self.points = np.asarray(points[order[firsts]] if gaps.any() else taken.X, np.float64)
        self.weights = np.add.reduceat(masses[order], firsts)
        self.backend = self._data.backend
        if self.points.size * self.k <= _THREADED_WORK:
            self.backend = self.backend.serial()
        self.rows = Rows(taken.X, self.weights, errors=taken.errors, backend=self.backend)
        self.cells = self._coordinates(taken.X)
        if self.coded:
            self.centre, self.scale = _units(*column_moments(self.cells, self.weights))
            self.points = np.where(np.isnan(self.cells), self.centre, self.cells)
        return self

    def least_weight(self, diagonal: bool) -> float:
        """That of a component with just enough of these rows for its halves to be judged."""
        return _ROWS_TO_SPLIT * (1 if diagonal else len(self.centre)) / self._size

    def enlarged(self) -> Self | None:
        """A larger sample, if the data and the limits allow one."""
        size = min(_GROWTH * self._size, self._n, self._most)
        return copy(self).resized(size) if size > self._size else None

    def start(
        self, family: Gaussian, method: str = "kmeans", means: np.ndarray | None = None
    ) -> FiniteMixture[Gaussian]:
        """A mixture by one of `METHODS`, or around the given `means`."""
        if means is None and method == "kmeans":
            moments = self.around(self._partition(), family.diagonal)
        elif means is None and method == "random":
            moments = self._random_moments(family.diagonal)
        else:
            means = self._seeds(method) if means is None else means
            labels = self.backend.nearest(self.points, means, self.scale)[0]
            moments = replace(self.around(labels, family.diagonal), means=means)
        return mixture_of(moments, family)

    def jittered(self) -> Self:
        """With each column's commonest value spread out, until it is about as dense as the rest.

        A spike on the zeros of a sparse column would otherwise outweigh any real cluster.
        """
        X = self.cells
        noise = np.zeros(X.shape)
        for j, column in enumerate(np.ascontiguousarray(X.T)):
            values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            if 1 < len(values) < counts.sum():
                mode = values[counts.argmax()]
                tied = column == mode
                n_tied = tied.sum()
                squares = counts @ (values - np.float64(mode)) ** 2
                reach = np.sqrt(squares / (counts.sum() - n_tied))
                noise[tied, j] = self.rng.uniform(-1, 1, n_tied) * reach * n_tied / counts.sum()
        twin = copy(self)
        twin.points = self.points + noise
        twin.cells = X + noise.astype(X.dtype)
        twin.rows = self.rows if self.coded else replace(self.rows, X=twin.cells)
        return twin

    def reduced(self, scale: np.ndarray, count: int) -> Self:
        """The same rows along about `count` leading axes of the columns divided by `scale`."""
        twin = copy(self)
        points = self._projected(self._mapped(1 / scale), count)
        twin.points = twin.cells = points
        twin.rows = Rows(points, self.weights, backend=self.backend)
        twin.coded = False
        # The axes share one unit, so that the longest count for most.
        twin.centre = np.zeros(points.shape[1])
        twin.scale = np.full(points.shape[1], points.std() or 1.0)
        return twin

    def clustered(self, basis: np.ndarray) -> np.ndarray:
        """Labels from k-means, on the points times a matrix's transpose or a factor a column."""
        points = self._mapped(basis)
        # A matrix whitens the points, which then have no leading axes.
        if basis.ndim == 1 and (count := subspace.n_axes(len(basis), self.k)):
            points = self._projected(points, count)
        return self._packed(points).cluster(self.k, self.rng)

    def _partition(self) -> np.ndarray:
        # All the columns count here, since the clusters may differ only in spread, as patches do.
        found = partitions(
            lambda scale, rng: self._packed(self._mapped(1 / scale)).cluster(self.k, rng),
            self.points,
            self.weights,
            self.k,
            self.scale,
            self.rng,
            rerun=self.k <= FEW_COMPONENTS,
            backend=self.backend,
        )
        return best_partition(found).labels

    def _draw(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw half by weight and half by squared distance, which keeps small, far clusters."""
        X, weights = self._data.X, self._data.weights
        centre, scale = self._own_units
        total = len(X) if weights is None else weights.sum()
        # Rows that were drawn with the fit's own seed would line up with its generator's numbers.
        (rng,) = children(self.rng, 1)
        rows = []
        masses = []
        for block, distances in self._data.backend.distances_from(X, centre, scale):
            # An incomplete row's distance is not finite, and it counts as typical.
            distances = np.where(np.isfinite(distances), distances / max(self._varying, 1), 1.0)
            mass = np.ones(len(distances)) if weights is None else weights[block]
            chance = np.minimum(1, mass * (1 + distances) * (size / (2 * total)))
            kept = np.flatnonzero(rng.random(len(chance)) < chance)
            rows.append(block.start + kept)
            masses.append(mass[kept] / chance[kept])
        return np.concatenate(rows), np.concatenate(masses)

    def _seeds(self, method: str) -> np.ndarray:
        if method == "k-means++":
            packed = self._packed(self._mapped(1 / self.scale))
            return self.points[packed.plusplus(self.k, self.rng)]
        chances = self.weights / self.weights.sum()
        return self.rng.choice(self.points, self.k, replace=len(chances) < self.k, p=chances)

    def _projected(self, offsets: np.ndarray, count: int) -> np.ndarray:
        return subspace.projected(offsets, self.weights, count, self.rng, self.backend.n_jobs)

    def _mapped(self, basis: np.ndarray) -> np.ndarray:
        offsets = self.points - self.centre
        return np.multiply(offsets, basis, out=offsets) if basis.ndim == 1 else offsets @ basis.T

    def _packed(self, points: np.ndarray) -> PackedRows:
        dtype = np.float32 if points.size * self.k > _SINGLE_PRECISION_WORK else np.float64
        return PackedRows(points.astype(dtype, copy=False), self.weights, self.backend)

    def around(self, labels: np.ndarray, diagonal: bool) -> Moments:
        """The clusters' moments. A small one is blended with d rows of the average covariance.

        It would otherwise start flat, and never gain another row.
        """
        moments = label_moments(
            self.backend, self.points, labels, self.k, self.weights, diagonal=diagonal
        )
        members = np.bincount(labels, minlength=self.k)
        d = self.points.shape[1]
        small = np.flatnonzero((members > 0) & (members <= 2 * d))
        if len(small):
            used = members > 0
            average = np.tensordot(1 / moments.counts[used], moments.scatters[used], 1) / used.sum()
            for k in small:
                blend = d / (d + members[k])
                moments.scatters[k] += blend * (moments.counts[k] * average - moments.scatters[k])
        return moments

    def _random_moments(self, diagonal: bool) -> Moments:
        anchors = np.tile(self.centre, (self.k, 1))
        step = max(1, (1 << 18) // self.k)

        def moments(start: int) -> Moments:
            points = self.points[start : start + step]
            shares = self.rng.random((len(points), self.k))
            shares *= (self.weights[start : start + step] / shares.sum(1))[:, None]
            return soft_moments(self.backend, points, shares, anchors, diagonal)

        return reduce(add, map(moments, range(0, len(self.points), step)))


def mixture_of(moments: Moments, family: Gaussian) -> FiniteMixture[Gaussian]:
    """The start that clusters with these moments give. Some may be empty."""
    empty = moments.counts == 0
    if empty.any():
        moments = family.split_for(moments, empty)
    weights = moments.counts / moments.weight
    return FiniteMixture(weights, family.maximise(moments, moments.counts), moments.means.shape[1])


def _units(means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns' centres and scales. One without values or without spread has any."""
    return np.nan_to_num(means), np.sqrt(np.where(variances > 0, variances, 1.0))


def _distinct(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order of ``np.lexsort(points.T)``, and the places in it at which a new row begins."""
    order = np.argsort(points[:, -1])
    if np.diff(points[order, -1]).all():  # The last column alone decides it.
        return order, np.arange(len(order))
    # One sort, of strings whose bytes order as the numbers do.
    bits = np.add(points[:, ::-1], 0.0, dtype=np.float64, order="C").view(np.int64)  # No -0.
    keys = (bits ^ (bits >> 63 | np.int64(-(2**63)))).astype(">i8")
    strings = keys.view(f"S{8 * points.shape[1]}")[:, 0]
    order = np.argsort(strings, kind="stable")
    strings = strings[order]
    return order, np.flatnonzero(np.append(True, strings[1:] != strings[:-1]))


def initial_mixture(
    X: np.ndarray,
    k: int,
    weights: np.ndarray | None = None,
    *,
    rng: np.random.Generator,
    family: Gaussian,
    method: str = "kmeans",
) -> FiniteMixture[Gaussian]:
    """A start for EM on X (n, d), found on a sample of its rows."""
    return Sample(Rows(X, weights), k, rng).start(family, method)
