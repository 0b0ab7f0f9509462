"""Choosing a coreset's rows by their sensitivity (Lucic, Faulkner, Krause and Feldman, 2018).

A row's sensitivity bounds its share of the cost of any mixture. It is high far from every rough
centre and in a small cluster. Rows are drawn in proportion, and weighted by their inverse chance.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from mixtura._kernels.em import sampling as kernels
from mixtura._parallel import serial_blas
from mixtura.core.buffers import frozen
from mixtura.core.columns import column_moments
from mixtura.core.coreset.calibration import calibrated
from mixtura.core.em.expectation import expect, label_moments
from mixtura.core.em.loop import run_em
from mixtura.core.em.m_step import MStep
from mixtura.core.start.kmeans import PackedRows, nearest
from mixtura.core.start.sample import initial_mixture

_SEEDING_RUNS = 3
_SEEDING_ROWS = 4096
_ROWS_PER_CENTRE = 48
_PILOT_ROWS_PER_MEAN = 30
_PILOT_ITERATIONS = 8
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
        return frozen(self.labels, np.int32), frozen(self.distances, np.float32)

    @cached_property
    def sums(self) -> np.ndarray:
        """Each cell's weight, which is never quite 0, and its weighted sum of distances, (2, k)."""
        sums = np.zeros((2, self.k))
        kernels.add_cells(*self._arrays, frozen(self.weights), sums)
        sums[0] = np.maximum(sums[0], 1e-200)
        return sums

    def sensitivities(self) -> np.ndarray:
        """Each row's priority, if the cells are those of the nearest rough centres.

        This is the paper's bound over its sum, mixed with an even share for each cell. The bound
        alone gives a small cluster about 1% of the draw, and a small coreset would lose it.
        """
        masses, costs = self.sums
        even = 1 / (self.k * masses)
        if not costs.any():  # Every row is on a centre.
            return even.take(self.labels)
        alpha, cost = 16 * (math.log2(self.k) + 2), costs.sum()
        slope = (1 - _EVEN_SHARE) / (cost * (3 + 2 * self.k / alpha))
        offsets = slope * 2 * (costs + cost / alpha) / masses + _EVEN_SHARE * even
        priorities = offsets.take(self.labels)
        priorities += slope * self.distances
        return priorities

    def draw(self, priorities: np.ndarray, size: int, rng: np.random.Generator) -> Draw:
        """`size` distinct rows, with chances in proportion to weight times priority."""
        scores = self.weights * priorities
        np.maximum(scores, 1e-200 * scores.max(), out=scores)
        masses, costs = self.sums
        threshold, kept = kernels.certainty(scores, size), np.empty(size, np.int64)
        labels, distances = self._arrays
        innermost = (costs / masses / 2 ** (kernels.RINGS // 2)).astype(np.float32)
        rings = distances.view(np.int32), innermost.view(np.int32)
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
    """A draw for fitting on: also by each row's influence on a fit, with calibrated weights."""
    shares = weights / weights.max()
    rows = _standardised(X, shares)
    with serial_blas():
        rough = _rough_cells(rows, shares, min(k, size), rng)
        cells, d = _gaussian_cells(rows, rough, size, rng), X.shape[1]
        # A row's pull on its component grows with its Mahalanobis distance, squared. Against the
        # loss in likelihood, a component is best served by rows in the root of its weight.
        influences = (cells.sums[0] ** -0.5).take(cells.labels) * (cells.distances + d / 4)
        bounds = rough.sensitivities()
        priorities = _BOUND_SHARE * bounds / (shares @ bounds)
        priorities += (1 - _BOUND_SHARE) * influences / (shares @ influences)
        kept, drawn = cells.draw(priorities, size, rng)
        if d <= _MAX_FULL_FEATURES:
            exact = label_moments(rows, cells.labels, cells.k, shares)
            drawn = calibrated(rows[kept], cells.labels[kept], drawn, shares[kept], exact, _FLOOR)
    return _with_totals(weights, cells, kept, drawn)


def _standardised(X: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """float32 columns of mean 0 and variance 1, with 0 for a missing cell."""
    means, variances = column_moments(X, weights)
    rows = np.empty(X.shape, np.float32)
    factors = np.where(variances > 0, variances, np.inf) ** -0.5
    kernels.standardise(frozen(X), np.nan_to_num(means), factors, rows)
    return rows


def _rough_cells(rows: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator) -> Cells:
    """The cells of the cheapest of several k-means++ runs."""
    pool, masses = _seeding_pool(rows, weights, max(_SEEDING_ROWS, _ROWS_PER_CENTRE * k), rng)
    packed = PackedRows(pool, masses)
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
    kernels.accumulate_norms(rows, frozen(weights), ends)
    step = ends[-1] / size
    drawn = np.searchsorted(ends[:-1], (np.arange(size) + rng.random(size)) * step)
    kept, counts = np.unique(drawn, return_counts=True)
    pool = rows[kept]
    return pool, counts * step / (rows.shape[1] + np.square(pool, dtype=np.float64).sum(1))


def _gaussian_cells(rows: np.ndarray, rough: Cells, size: int, rng: np.random.Generator) -> Cells:
    """Each row's component in a quickly fitted mixture, and its Mahalanobis distance, squared."""
    d = rows.shape[1]
    count = max(_SEEDING_ROWS, min(2 * size, _PILOT_ROWS_PER_MEAN * rough.k * d))
    pool, masses = rows, rough.weights
    if len(rows) > count:
        kept, masses = rough.draw(rough.sensitivities(), count, rng)
        pool = rows[kept]
    m_step = MStep("full" if d <= _MAX_FULL_FEATURES else "diag", _FLOOR)
    start = initial_mixture(pool, rough.k, masses, rng=rng, m_step=m_step)
    e_step = partial(expect, X=pool, weights=masses)
    pilot = run_em(e_step, m_step, start, max_iter=_PILOT_ITERATIONS, tol=1e-2).mixture
    labels = pilot.predict(rows)
    distances = np.maximum(2 * (pilot._constants[labels] - pilot.log_density(rows)), 0)
    return Cells(labels, distances, rough.weights, rough.k)


def _with_totals(weights: np.ndarray, cells: Cells, kept: np.ndarray, drawn: np.ndarray) -> Draw:
    """Weights in the input's units, with each cell's total. A certain row keeps its own."""
    labels, shares = cells.labels[kept], cells.weights[kept]
    extra = np.maximum(drawn - shares, 0)
    wanted = np.maximum(cells.sums[0] - np.bincount(labels, shares, cells.k), 0)
    found = np.bincount(labels, extra, cells.k)
    extra *= (wanted / np.where(found > 0, found, 1))[labels]
    # The weight of a cell from which nothing was drawn goes to the others.
    own = weights[kept]
    left_out = max(weights.sum() - own.sum(), 0)
    return kept, own + left_out * (extra / extra.sum() if extra.any() else 1 / len(kept))
