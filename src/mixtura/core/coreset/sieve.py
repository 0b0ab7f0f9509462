"""A draw by the sensitivity bound in one pass, for a block of many more rows than are kept.

The columns' scales, the rough centres and the bound come from a uniform sample. What that sample
misses is far from every centre, and so gets a higher chance than the exact bound would give it.
"""

from dataclasses import dataclass

import numpy as np

from mixtura._kernels.em import sampling as kernels
from mixtura._kernels.em.kmeans import assign
from mixtura._kernels.vectors.strips import STRIP_BYTES
from mixtura._memory import aligned
from mixtura.core.backend import cpu_backend
from mixtura.core.buffers import read_only
from mixtura.core.columns import column_moments
from mixtura.core.coreset.sensitivity import Cells, Draw, parts_of_the_rest
from mixtura.core.start.kmeans import PackedRows

# The uniform sample. A larger one keeps the draw nearer its size, and takes longer to cluster.
_SAMPLE_ROWS = 4096
_ROWS_PER_CENTRE = 24
# So many cells are standardised, assigned and drawn from while they are still in cache.
_TILE_CELLS = 1 << 16
_STRIP = STRIP_BYTES // 4


@dataclass(frozen=True)
class _Sketch:
    """What a sample shows of a block: how to standardise it, rough centres, and their cells."""

    means: np.ndarray
    factors: np.ndarray
    centres: np.ndarray
    cells: Cells


def sieve(
    X: np.ndarray, weights: np.ndarray | None, size: int, k: int, rng: np.random.Generator
) -> Draw:
    """About `size` rows, or more if many are unlike the sample."""
    n, d = X.shape
    total = n if weights is None else weights.sum()
    sketch = _sketch(X, weights, min(k, size), rng)
    offsets, slope = sketch.cells.bound()
    rule = size * offsets, size * slope, sketch.cells.innermost
    # Each stratum starts at a random place, so that a row is drawn with exactly its chance.
    strata = np.zeros((len(offsets) * kernels.RINGS, 2))
    strata[:, 0] = rng.random(len(strata))

    strips = max(1, _TILE_CELLS // (_STRIP * d))
    step = strips * _STRIP
    packed = aligned((strips, d, _STRIP), np.float32)
    labels, distances = aligned((2, step), np.float32)
    even = np.full(step, 1 / n)
    kept, chances = np.empty(step, np.int64), np.empty(step)
    found = []
    for start in range(0, n, step):
        rows = read_only(X[start : start + step])
        shares = even[: len(rows)] if weights is None else weights[start : start + step] / total
        kernels.pack_standardised(rows, sketch.means, sketch.factors, packed)
        assign(packed, sketch.centres, labels, distances)
        count = kernels.sift(labels, distances, shares, *rule, strata, kept, chances)
        drawn = kept[:count]
        found.append((start + drawn, labels[drawn].astype(np.intp), chances[:count].copy()))

    kept, labels, chances = map(np.concatenate, zip(*found, strict=True))
    if not len(kept):  # Only a draw of a few rows can come out empty.
        return sieve(X, weights, 2 * size, k, rng)
    own = np.ones(len(kept)) if weights is None else weights[kept]
    masses = total * strata[:, 1].reshape(-1, kernels.RINGS).sum(1)
    parts = parts_of_the_rest(labels, own, own / chances, masses)
    return kept, own + max(total - own.sum(), 0) * parts


def _sketch(X: np.ndarray, weights: np.ndarray | None, k: int, rng: np.random.Generator) -> _Sketch:
    count = max(_SAMPLE_ROWS, _ROWS_PER_CENTRE * k)
    places = rng.random(count)
    if weights is None:  # The rows that weights of 1 would give, without a pass over them.
        picks = (places * len(X)).astype(np.intp)
    else:
        ends = weights.cumsum()
        picks = ends.searchsorted(places * ends[-1], side="right")
    sample = X.take(picks, axis=0)
    means, variances = column_moments(sample, None)
    # Where the sample has one value, any other is as far away as can be.
    with np.errstate(divide="ignore"):
        factors = variances**-0.5
    rows = np.empty(sample.shape, np.float32)
    kernels.standardise(read_only(sample), means, factors, rows)
    # Centres repeat if few rows are distinct, and an empty cell would waste its share of the draw.
    centres = np.unique(rows[PackedRows(rows).plusplus(k, rng, trials=2)], axis=0)
    labels, distances = cpu_backend().nearest(rows, centres)
    cells = Cells(labels, distances, np.full(count, 1 / count), len(centres))
    return _Sketch(means, factors, centres, cells)
