"""Drawing rows with unequal probabilities, without replacement and without sorting them."""

import numpy as np

from mixtura._kernels.jit import kernel

#: The strata of one cell: rings whose squared radii double.
RINGS = 12
_FRACTION_BITS = 23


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
    `distances` and `innermost` (k,) are float32 read as int32, which is a scaled logarithm.
    """
    positions, rate = np.zeros(len(innermost) * RINGS), 1 / threshold
    strata = np.empty(len(scores), np.int32)
    for i in range(len(scores)):
        ring = (distances[i] - innermost[labels[i]]) >> _FRACTION_BITS
        strata[i] = labels[i] * RINGS + min(max(ring, 0), RINGS - 1)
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


@kernel
def standardise(X: np.ndarray, means: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """``(X - means) * factors``, with 0 for NaN, and clipped so that float32 can square it."""
    for i in range(X.shape[0]):
        for j in range(X.shape[1]):
            value = (X[i, j] - means[j]) * factors[j]
            out[i, j] = min(max(value, -1e9), 1e9) if value == value else 0.0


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
