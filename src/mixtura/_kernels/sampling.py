"""Drawing rows with unequal probabilities, without replacement and without sorting them."""

import numpy as np

from mixtura._kernels.jit import helper, kernel

#: The strata of one cell: rings whose squared radii double.
RINGS = 12


@kernel
def add_cells(
    labels: np.ndarray, distances: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Add each row's weight to ``sums[0, label]``, and its weighted distance to ``sums[1, label]``."""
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


@helper
def _stratum(label: int, distance: float, innermost: np.ndarray) -> int:
    ring, edge = 0, innermost[label]
    for _ in range(RINGS - 1):
        ring += distance > edge
        edge *= 2
    return label * RINGS + ring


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
    """
    positions = np.zeros(len(innermost) * RINGS)
    strata = np.empty(len(scores), np.int32)
    for i in range(len(scores)):
        strata[i] = _stratum(labels[i], distances[i], innermost)
        if scores[i] < threshold:
            positions[strata[i]] += scores[i] / threshold
    for stratum in range(len(positions)):
        positions[stratum], offset = offset, (offset + positions[stratum]) % 1.0
    count = 0
    for i in range(len(scores)):
        if scores[i] < threshold:
            positions[strata[i]] += scores[i] / threshold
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
