"""The few dimensions of a wide table in which its clusters lie apart.

The means of k clusters span k - 1 dimensions, and the leading principal axes find them (Vempala and
Wang, 2004). The others add only noise to distances, and parameters for a start to overfit with.
"""

from collections.abc import Callable

import numpy as np

from mixtura._parallel import map_reduce
from mixtura.core.buffers import row_blocks
from mixtura.core.start.evidence import shapes

# With no more columns, all of them are cheap enough.
_FEW_COLUMNS = 32
# Axes beyond the k that the means need, since the last ones found are the least exact.
_SPARE_AXES = 4
# Rounds of subspace iteration. Each finds weaker clusters, and costs two products with the rows.
_ROUNDS = 2
# A column whose kurtosis less its squared skewness is lower has two humps. A uniform one has 1.8.
_TWO_HUMPED = 1.65
# Such a column is at least so many times as wide as its humps, which are its true unit.
_STRETCH = 3.0
# The rows by which that is judged.
_PROBED_ROWS = 512
# What fetching and standardising a cell costs, in multiply-adds.
_CELL_WORK = 20


def n_axes(d: int, k: int, least: int = 0) -> int | None:
    """How many axes, at `least`, stand for d columns with k clusters. None if that saves little."""
    count = max(k + _SPARE_AXES, least)
    return count if d > max(_FEW_COLUMNS, 2 * count) else None


def projected(
    offsets_of: Callable[[slice], np.ndarray],
    weights: np.ndarray,
    count: int,
    rng: np.random.Generator,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Centred rows along about their `count` leading principal axes (Halko et al., 2011).

    `offsets_of` gives some of the rows, so that each block is worked on while it is in the cache.

    Clusters that differ in one column alone lengthen no axis once it is standardised. So a few
    columns with two humps are kept too, and stretched.
    """
    probed = slice(None, None, 1 + len(weights) // _PROBED_ROWS)
    few = offsets_of(probed)
    n, d = len(weights), few.shape[1]
    blocks = row_blocks(n, d * (count + _CELL_WORK))
    # Rough axes will do, so they are found in float32.
    offsets = np.empty((n, d), np.float32)
    shares = (weights / weights.max()).astype(np.float32)[:, None]
    axes = rng.standard_normal((d, count), np.float32)

    def scattered(block: slice) -> np.ndarray:
        return offsets[block].T @ (shares[block] * (offsets[block] @ axes))

    def filled(block: slice) -> np.ndarray:
        offsets[block] = offsets_of(block)
        return scattered(block)

    for product in [filled] + [scattered] * (_ROUNDS - 1):
        axes = np.linalg.qr(map_reduce(product, blocks, n_jobs=n_jobs))[0]
    humped = _two_humped(few, weights[probed])[:_SPARE_AXES]
    if len(humped):
        own = np.arange(len(axes))[:, None] == humped
        axes = np.linalg.qr(np.hstack([own, axes]))[0]
        axes[:, : len(humped)] *= _STRETCH
    return (offsets @ axes).astype(np.float64)


def _two_humped(few: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The continuous columns that are nearest to having two values, the nearest first."""
    shares = weights / weights.sum()
    skewness, kurtosis = shapes(few - shares @ few, shares)
    bimodality = kurtosis - skewness**2
    found = [j for j in np.argsort(bimodality) if bimodality[j] < _TWO_HUMPED]
    return np.array([j for j in found if 2 * len(np.unique(few[:, j])) > len(few)], np.intp)
