"""Drawing rows with unequal probabilities, without replacement and without sorting them."""

import numpy as np

from mixtura._kernels.jit import helper, kernel, lean_kernel
from mixtura._kernels.vectors.strips import height, item, put

#: The strata of one cell: rings whose squared radii double.
RINGS = 12
_FRACTION_BITS = 23


@helper
def _stratum(label: int, distance: int, innermost: np.ndarray) -> int:
    """`distance` and `innermost` (k,) are float32 read as int32, which is a scaled logarithm."""
    ring = (distance - item(innermost, label)) >> _FRACTION_BITS
    return label * RINGS + min(max(ring, 0), RINGS - 1)


@helper
def _standard(cell: float, mean: float, factor: float) -> float:
    """``(cell - mean) * factor``, with 0 for NaN, and clipped so that float32 can square it."""
    value = (cell - mean) * factor
    return min(max(value, -1e9), 1e9) if value == value else 0.0


@kernel
def add_cells(
    labels: np.ndarray, distances: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Add to `sums` (2, k) each cell's weight, and its weighted sum of distances."""
    for i in range(len(labels)):
        sums[0, labels[i]] += weights[i]
        sums[1, labels[i]] += weights[i] * distances[i]


@kernel
def certainty(scores: np.ndarray, size: int) -> float:
    """The score t for which the chances min(1, score / t) sum to `size`, less than their number."""
    threshold, certain = np.inf, -1
    while True:
        above, rest = 0, 0.0
        for score in scores:
            above += score >= threshold
            rest += score if score < threshold else 0.0
        if above <= certain or above >= size:
            return threshold
        threshold, certain = rest / (size - above), above


@kernel
def systematic(
    scores: np.ndarray,
    threshold: float,
    labels: np.ndarray,
    distances: np.ndarray,
    innermost: np.ndarray,
    offset: float,
    kept: np.ndarray,
) -> int:
    """Fill `kept` with rows drawn with the chances min(1, score / threshold), and count them.

    The chances are laid end to end, stratum after stratum, and a row is drawn if its stretch holds
    a whole number. So every cell and ring gets its expected count to within one.
    `distances` and `innermost` are as for `_stratum`.
    """
    positions, rate = np.zeros(len(innermost) * RINGS), 1 / threshold
    strata = np.empty(len(scores), np.int32)
    for i in range(len(scores)):
        strata[i] = _stratum(labels[i], distances[i], innermost)
        if scores[i] < threshold:
            positions[strata[i]] += scores[i] * rate
    for stratum in range(len(positions)):
        positions[stratum], offset = offset, (offset + positions[stratum]) % 1.0
    count = 0
    for i in range(len(scores)):
        if scores[i] < threshold:
            positions[strata[i]] += scores[i] * rate
            if positions[strata[i]] < 1:
                continue
            positions[strata[i]] -= 1
        if count < len(kept):
            kept[count] = i
            count += 1
    return count


@lean_kernel
def sift(
    labels: np.ndarray,
    distances: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    slope: float,
    innermost: np.ndarray,
    strata: np.ndarray,
    kept: np.ndarray,
    chances: np.ndarray,
) -> int:
    """`systematic` for rows that come a few at a time, whose `labels` are floats.

    A row's chance is ``weight * (offsets[label] + slope * distance)``, up to 1. The drawn rows go
    in `kept`, and their chances in `chances`; they are counted. `strata` (k * RINGS, 2) carries
    each stratum's position and total weight from call to call.
    """
    bits = distances.view(np.int32)
    count = 0
    for i in range(len(weights)):
        label = int(labels[i])
        at = 2 * _stratum(label, bits[i], innermost)
        chance = min(weights[i] * (item(offsets, label) + slope * distances[i]), 1.0)
        position = item(strata, at) + chance
        if position >= 1:
            position -= 1
            kept[count] = i
            chances[count] = chance
            count += 1
        put(strata, at, position)
        put(strata, at + 1, item(strata, at + 1) + weights[i])
    return count


@kernel
def standardise(X: np.ndarray, means: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the `_standard` values of X."""
    for i in range(X.shape[0]):
        for j in range(X.shape[1]):
            out[i, j] = _standard(X[i, j], means[j], factors[j])


@lean_kernel
def pack_standardised(
    X: np.ndarray, means: np.ndarray, factors: np.ndarray, packed: np.ndarray
) -> None:
    """`standardise` into the layout that `kmeans.assign` reads. The last row is repeated."""
    n, d = X.shape
    size = height(packed)
    for strip in range(len(packed)):
        for j in range(d):
            mean, factor = means[j], factors[j]
            for lane in range(size):
                cell = item(X, min(strip * size + lane, n - 1) * d + j)
                put(packed, (strip * d + j) * size + lane, _standard(cell, mean, factor))


@kernel
def accumulate_norms(rows: np.ndarray, weights: np.ndarray, ends: np.ndarray) -> None:
    """The running sum of ``weight * (d + |row|^2)``."""
    total = 0.0
    for i in range(rows.shape[0]):
        norm = np.float32(rows.shape[1])
        for j in range(rows.shape[1]):
            norm += rows[i, j] * rows[i, j]
        total += weights[i] * norm
        ends[i] = total
