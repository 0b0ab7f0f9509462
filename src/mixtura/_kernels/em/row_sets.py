"""Weighted sets of rows. A set is its rows' indices, in rising order, and their weights.

Many sets lie end to end, as (rows, weights, bounds). Set k runs from ``bounds[k]`` to the next.
"""

import math
from typing import Any

import numpy as np

from mixtura._kernels.jit import lean_kernel


@lean_kernel
def add_overlaps(start: int, stop: int, sets: Any, shares: np.ndarray, out: np.ndarray) -> None:
    """To rows `start` to `stop` of `out` (K, K), add each set's weighted `shares` (n, K)."""
    rows, weights, bounds = sets
    for k in range(start, stop):
        for at in range(bounds[k], bounds[k + 1]):
            weight, row = weights[at], rows[at]
            for other in range(shares.shape[1]):
                out[k, other] += weight * shares[row, other]


@lean_kernel
def unite(
    sets: Any, groups: np.ndarray, offsets: np.ndarray, united: Any, totals: np.ndarray
) -> None:
    """Fill `united` with the union of each pair of sets in `groups` (G, 2). -1 stands for none.

    A row that both have gets the sum of its weights. `totals` (G,) gets the weighted sum of each
    row's log-weight plus its entry in `offsets` (n,).
    """
    rows, weights, bounds = sets
    new_rows, new_weights, new_bounds = united
    size = new_bounds[0] = 0
    for g in range(len(groups)):
        one, other = groups[g, 0], groups[g, 1]
        i, i_end = bounds[one], bounds[one + 1]
        j, j_end = (bounds[other], bounds[other + 1]) if other >= 0 else (0, 0)
        total = 0.0
        while i < i_end or j < j_end:
            row = rows[i] if j == j_end or (i < i_end and rows[i] < rows[j]) else rows[j]
            weight = 0.0
            if i < i_end and rows[i] == row:
                weight += weights[i]
                i += 1
            if j < j_end and rows[j] == row:
                weight += weights[j]
                j += 1
            new_rows[size], new_weights[size] = row, weight
            size += 1
            total += weight * (math.log(weight) + offsets[row])
        new_bounds[g + 1], totals[g] = size, total


@lean_kernel
def weight_moved(
    rows: np.ndarray, weights: np.ndarray, other_rows: np.ndarray, other_weights: np.ndarray
) -> float:
    """The sum over all rows of the difference between their weights in two sets."""
    moved, j = 0.0, 0
    for i in range(len(rows)):
        while j < len(other_rows) and other_rows[j] < rows[i]:
            moved += other_weights[j]
            j += 1
        if j < len(other_rows) and other_rows[j] == rows[i]:
            moved += abs(weights[i] - other_weights[j])
            j += 1
        else:
            moved += weights[i]
    for rest in range(j, len(other_rows)):
        moved += other_weights[rest]
    return moved
