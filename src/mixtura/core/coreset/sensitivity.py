"""Choosing a coreset's rows by their sensitivity (Lucic, Faulkner, Krause and Feldman, 2018).

A row's sensitivity bounds its share of the cost of any mixture. It is high far from every rough
centre and in a small cluster. Rows are drawn in proportion, and weighted by their inverse chance.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from mixtura._kernels.em import sampling as kernels
from mixtura._parallel import ordered_map, serial_blas
from mixtura.core.backend import cpu_backend
from mixtura.core.buffers import read_only
from mixtura.core.columns import column_moments
from mixtura.core.coreset.balance import Partition, balanced
from mixtura.core.em.loop import run_em
from mixtura.core.em.steps import expect
from mixtura.core.families.gaussian import Gaussian
from mixtura.core.finite_mixture import FiniteMixture
from mixtura.core.rows.base import Rows
from mixtura.core.start.kmeans import PackedRows
from mixtura.core.start.sample import Sample

_SEEDING_RUNS = 3
_SEEDING_ROWS = 4096
_ROWS_PER_CENTRE = 48
_PILOT_ROWS_PER_MEAN = 30
_PILOT_ITERATIONS = 8
# A fit will divide the rows otherwise than any one pilot does, so the draw suits several. Wide
# tables get few: their pilots are slow, and have more moments than the draw can match.
_PILOTS = (3, 8)
_PILOT_COLUMNS = 200
# For each pilot, the rows that compete for a place in the final draw.
_RIVALS = 2
_EVEN_SHARE = 0.3
# This share of the final draw follows the bound, so its guarantee holds at a constant factor.
_BOUND_SHARE = 0.25
# The variance added to every standardised column of a cell.
_FLOOR = 1e-3
_MAX_FULL_FEATURES = 256

#: The rows that are kept, in order, and their new weights.
Draw = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Cells:
    """Weighted rows divided among k cells, with each row's squared distance from its cell."""

    labels: np.ndarray
    distances: np.ndarray
    weights: np.ndarray
    k: int

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return read_only(self.labels, np.int32), read_only(self.distances, np.float32)

    @cached_property
    def sums(self) -> np.ndarray:
        """Each cell's weight, which is never quite 0, and its weighted sum of distances, (2, k)."""
        sums = np.zeros((2, self.k))
        kernels.add_cells(*self._arrays, read_only(self.weights), sums)
        sums[0] = np.maximum(sums[0], 1e-200)
        return sums

    @property
    def innermost(self) -> np.ndarray:
        """The squared radius of each cell's first ring, as float32 read as int32, (k,)."""
        masses, costs = self.sums
        return (costs / masses / 2 ** (kernels.RINGS // 2)).astype(np.float32).view(np.int32)

    def bound(self) -> tuple[np.ndarray, float]:
        """Each cell's offset, and the slope in distance, of the `sensitivities`.

        They are the paper's bound over its sum, mixed with an even share for each cell. The bound
        alone gives a small cluster about 1% of the draw, and a small coreset would lose it.
        """
        masses, costs = self.sums
        even = 1 / (self.k * masses)
        if not costs.any():  # Every row is on a centre, so any that is not would be unique.
            return even, 1e100
        alpha = 16 * (math.log2(self.k) + 2)
        cost = costs.sum()
        slope = (1 - _EVEN_SHARE) / (cost * (3 + 2 * self.k / alpha))
        return slope * 2 * (costs + cost / alpha) / masses + _EVEN_SHARE * even, slope

    def sensitivities(self) -> np.ndarray:
        """Each row's priority, if the cells are those of the nearest rough centres."""
        offsets, slope = self.bound()
        return offsets.take(self.labels) + np.float64(slope) * self.distances

    def influences(self, d: int) -> np.ndarray:
        """Each row's priority, if the cells are a mixture's and the distances Mahalanobis's.

        A row's pull on its component grows with that distance, squared. Against the loss in
        likelihood, a component is best served by rows in the root of its weight.
        """
        return (self.sums[0] ** -0.5).take(self.labels) * (self.distances + d / 4)

    def neighbours(self, rows: np.ndarray, among: np.ndarray) -> np.ndarray:
        """For each row, the place in `among` of the next in its cell by distance, or else -1."""
        keys, wanted = (
            self.labels[each] + self.distances[each] / (self.distances[each] + 100.0)
            for each in (among, rows)
        )
        order = np.argsort(keys)
        places = order[np.searchsorted((keys[order][1:] + keys[order][:-1]) / 2, wanted)]
        return np.where(self.labels[among[places]] == self.labels[rows], places, -1)

    def draw(self, priorities: np.ndarray, size: int, rng: np.random.Generator) -> Draw:
        """`size` distinct rows, with chances in proportion to weight times priority."""
        scores = self.weights * priorities
        np.maximum(scores, 1e-200 * scores.max(), out=scores)
        threshold = kernels.certainty(scores, size)
        kept = np.empty(size, np.int64)
        labels, distances = self._arrays
        rings = distances.view(np.int32), self.innermost
        count = kernels.systematic(scores, threshold, labels, *rings, rng.random(), kept)
        kept = kept[:count]
        return kept, self.weights[kept] * np.maximum(1, threshold / scores[kept])


def thin(X: np.ndarray, weights: np.ndarray, size: int, k: int, rng: np.random.Generator) -> Draw:
    """A draw by the bound alone, for a coreset that will be compressed again."""
    shares = weights / weights.max()
    rows = _standardised(X, shares)
    cells = _rough_cells(rows, shares, min(k, size), rng)
    return _with_totals(weights, cells, *cells.draw(cells.sensitivities(), size, rng))


def sample(X: np.ndarray, weights: np.ndarray, size: int, k: int, rng: np.random.Generator) -> Draw:
    """A draw for fitting on: also by each row's influence on a fit, and with balanced moments."""
    shares = weights / weights.max()
    d = X.shape[1]
    rows = _standardised(X, shares)
    with serial_blas():
        rough = _rough_cells(rows, shares, min(k, size), rng)
        bounds = rough.sensitivities()
        data = Rows(rows, shares, backend=cpu_backend())
        pilots = [_cells(pilot, data) for pilot in _pilots(data, rough, size, rng)]
        influences = np.sum([pilot.influences(d) for pilot in pilots], axis=0)
        priorities = _BOUND_SHARE * bounds / (shares @ bounds)
        priorities += (1 - _BOUND_SHARE) * influences / (shares @ influences)
        kept, drawn = pilots[0].draw(priorities, size, rng)
        if d <= _MAX_FULL_FEATURES and (drawn > shares[kept]).any():
            kept, drawn = _swapped(data, pilots, priorities, kept, drawn, rng)
    return _with_totals(weights, pilots[0], kept, drawn)


def _swapped(
    data: Rows,
    pilots: list[Cells],
    priorities: np.ndarray,
    kept: np.ndarray,
    drawn: np.ndarray,
    rng: np.random.Generator,
) -> Draw:
    """The draw after swaps with rows that could as well have been drawn. Certain rows stay."""
    rows = data.X
    cells = pilots[0]
    free = np.flatnonzero(drawn > cells.weights[kept])
    weights = np.maximum(cells.weights, drawn[free[0]] * priorities[kept[free[0]]] / priorities)
    count = _RIVALS * len(pilots) * len(kept)
    spares = cells.draw(priorities, count, rng)[0] if len(rows) > count else np.arange(len(rows))
    spares = np.setdiff1d(spares, kept, assume_unique=True)
    places = cells.neighbours(spares, kept[free])
    partitions = list(ordered_map(lambda p: Partition(data, p.labels, p.k, _FLOOR), pilots))
    kept = balanced(partitions, kept, spares[places >= 0], free[places[places >= 0]], weights, rng)
    return kept, weights[kept]


def _standardised(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """float32 columns of mean 0 and variance 1, with 0 for a missing cell."""
    means, variances = column_moments(X, weights)
    rows = np.empty(X.shape, np.float32)
    factors = np.where(variances > 0, variances, np.inf) ** -0.5
    kernels.standardise(read_only(X), np.nan_to_num(means), factors, rows)
    return rows


def _rough_cells(rows: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator) -> Cells:
    """The cells of the cheapest of several k-means++ runs."""
    pool, masses = _seeding_pool(rows, weights, max(_SEEDING_ROWS, _ROWS_PER_CENTRE * k), rng)
    packed = PackedRows(pool, masses)
    nearest = cpu_backend().nearest
    runs = [pool[packed.plusplus(k, rng, trials=2)] for _ in range(_SEEDING_RUNS)]
    centres = min(runs, key=lambda run: (masses * nearest(pool, run)[1]).sum())
    return Cells(*nearest(rows, centres), weights, k)


def _seeding_pool(
    rows: np.ndarray, weights: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A quick weighted sample that favours far rows. One that it misses gets a high bound."""
    if len(rows) <= size:
        return rows, weights
    ends = np.empty(len(rows))
    kernels.accumulate_norms(rows, read_only(weights), ends)
    step = ends[-1] / size
    drawn = np.searchsorted(ends[:-1], (np.arange(size) + rng.random(size)) * step)
    kept, counts = np.unique(drawn, return_counts=True)
    pool = rows[kept]
    return pool, counts * step / (rows.shape[1] + np.square(pool, dtype=np.float64).sum(1))


def _pilots(
    data: Rows, rough: Cells, size: int, rng: np.random.Generator
) -> Iterator[FiniteMixture[Gaussian]]:
    """Quickly fitted mixtures, each from a start and a draw of its own."""
    d = data.X.shape[1]
    bounds = rough.sensitivities()
    count = max(_SEEDING_ROWS, min(size, _PILOT_ROWS_PER_MEAN * rough.k * d))

    def pool() -> Rows:
        if len(data) <= count:
            return data
        kept, masses = rough.draw(bounds, count, rng)
        return data[kept].with_weights(masses)

    family = Gaussian("full" if d <= _MAX_FULL_FEATURES else "diag", _FLOOR)
    seeds = Sample(pool(), rough.k, rng)
    for _ in range(np.clip(_PILOT_COLUMNS // d, *_PILOTS)):
        e_step = partial(expect, rows=pool())
        start = seeds.start(family, "k-means++")
        yield run_em(e_step, start, max_iter=_PILOT_ITERATIONS, tol=1e-2).mixture


def _cells(pilot: FiniteMixture[Gaussian], data: Rows) -> Cells:
    """Each row's component in a mixture, and its Mahalanobis distance, squared."""
    gaussians = pilot.family.gaussians
    labels, densities = data.backend.classify(gaussians, pilot.log_weights, data.X)
    peaks = pilot.log_weights + gaussians.log_peaks
    return Cells(labels, np.maximum(2 * (peaks[labels] - densities), 0), data.masses, len(peaks))


def _with_totals(weights: np.ndarray, cells: Cells, kept: np.ndarray, drawn: np.ndarray) -> Draw:
    """Weights in the input's units, with each cell's total. A certain row keeps its own."""
    parts = parts_of_the_rest(cells.labels[kept], cells.weights[kept], drawn, cells.sums[0])
    own = weights[kept]
    return kept, own + max(weights.sum() - own.sum(), 0) * parts


def parts_of_the_rest(
    labels: np.ndarray, own: np.ndarray, drawn: np.ndarray, masses: np.ndarray
) -> np.ndarray:
    """Each drawn row's share of the weight left out, such that the cells keep their `masses`.

    The rows have their `own` weights, and were `drawn` with those over their chances.
    """
    extra = np.maximum(drawn - own, 0)
    wanted = np.maximum(masses - np.bincount(labels, own, len(masses)), 0)
    found = np.bincount(labels, extra, len(masses))
    extra *= (wanted / np.where(found > 0, found, 1))[labels]
    # The weight of a cell from which nothing was drawn goes to the others.
    return extra / extra.sum() if extra.any() else np.full(len(labels), 1 / len(labels))
