"""The few dimensions of a wide table in which its clusters lie apart.

The means of k clusters span k - 1 dimensions, and the leading principal axes find them (Vempala and
Wang, 2004). The others add only noise to distances, and parameters for a start to overfit with.
"""

import numpy as np

from mixtura._parallel import map_reduce, ordered_map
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


def n_axes(d: int, k: int, least: int = 0) -> int | None:
    """How many axes, at `least`, stand for d columns with k clusters. None if that saves little."""
    count = max(k + _SPARE_AXES, least)
    return count if d > max(_FEW_COLUMNS, 2 * count) else None


def projected(
    offsets: np.ndarray,
    weights: np.ndarray,
    count: int,
    rng: np.random.Generator,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Centred rows along about their `count` leading principal axes (Halko et al., 2011).

    Clusters that differ in one column alone lengthen no axis once it is standardised. So a few
    columns with two humps are kept too, and stretched.
    """
    # In float64, since beside one very far cluster float32 cannot tell the others apart.
    shares = (weights / weights.max())[:, None]
    axes = rng.standard_normal((offsets.shape[1], count))
    blocks = row_blocks(len(offsets), 2 * axes.size)

    def scattered(block: slice) -> np.ndarray:
        return offsets[block].T @ (shares[block] * (offsets[block] @ axes))

    for _ in range(_ROUNDS):
        axes = np.linalg.qr(map_reduce(scattered, blocks, n_jobs=n_jobs))[0]
    humped = _two_humped(offsets, weights)[:_SPARE_AXES]
    if len(humped):
        own = np.arange(len(axes))[:, None] == humped
        axes = np.linalg.qr(np.hstack([own, axes]))[0]
        axes[:, : len(humped)] *= _STRETCH
    return np.vstack(list(ordered_map(lambda block: offsets[block] @ axes, blocks, n_jobs=n_jobs)))


def _two_humped(offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The continuous columns that are nearest to having two values, the nearest first."""
    every = slice(None, None, 1 + len(offsets) // _PROBED_ROWS)
    few = offsets[every]
    shares = weights[every] / weights[every].sum()
    skewness, kurtosis = shapes(few - shares @ few, shares)
    bimodality = kurtosis - skewness**2
    found = [j for j in np.argsort(bimodality) if bimodality[j] < _TWO_HUMPED]
    return np.array([j for j in found if 2 * len(np.unique(few[:, j])) > len(few)], np.intp)
