"""Rows with missing cells, in float64.

With P a component's precision and m the missing columns, the missing cells have the conditional
covariance inverse(P_mm), and the conditional mean -inverse(P_mm) P_mo x_o about the component's.
The row so completed has the Mahalanobis distance of its observed cells. Only P_mm is factorised,
once for each run of rows that lack the same columns.
"""

import math
from typing import Any

import numpy as np

from mixtura._kernels.jit import helper, kernel

_NEGLIGIBLE = 1e-16
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@helper
def _condition(precision: Any, gaps: Any, m: int, out: Any) -> float:
    """Write inverse(P_mm) to `out` by the sweep operator. Return the log of its determinant."""
    for a in range(m):
        for b in range(m):
            out[a, b] = precision[gaps[a], gaps[b]]
    log_determinant = 0.0
    for p in range(m):
        pivot = 1.0 / out[p, p]
        log_determinant += math.log(pivot)
        out[p, p] = 1.0
        for b in range(m):
            out[p, b] *= pivot
        for a in range(m):
            if a != p:
                factor = out[a, p]
                out[a, p] = 0.0
                for b in range(m):
                    out[a, b] -= factor * out[p, b]
    return log_determinant


@kernel
def incomplete_rows(
    X: Any, weights: Any, model: Any, densities: Any, shares: Any, completed: Any, grams: Any
) -> None:
    """Fill `densities` (n,), `shares` (n, K) and the conditional means in `completed` (n, d).

    `model` is (constants, means, whiteners, precisions), the last two (K, d, d), or (K, d, 1) for
    diagonal covariances. `completed` starts as X with zeros in its gaps. Unless `weights` is
    empty, the expected products of the rows less `means` go to `grams`, as in `accumulate`.
    """
    constants, means, whiteners, precisions = model
    count, d = means.shape
    full = whiteners.shape[2] == d
    gaps, m = np.zeros(d, np.int64), -1
    spreads = np.empty((count, d, whiteners.shape[2]))
    offsets, pulls, centred = np.empty(count), np.empty(d), np.empty((count, d))
    for row in range(len(X)):
        found, changed = 0, False
        for j in range(d):
            if math.isnan(X[row, j]):
                changed |= gaps[found] != j
                gaps[found] = j
                found += 1
        if changed or found != m:
            m = found
            for k in range(count):
                log_determinant = 0.0
                if full:
                    log_determinant = _condition(precisions[k], gaps, m, spreads[k])
                else:
                    for a in range(m):
                        log_determinant -= math.log(precisions[k, gaps[a], 0])
                offsets[k] = constants[k] + 0.5 * log_determinant + m * _LOG_ROOT_TWO_PI

        best = -np.inf
        for k in range(count):
            for j in range(d):
                centred[k, j] = X[row, j] - means[k, j]
            for a in range(m):
                centred[k, gaps[a]] = 0.0
            for a in range(m if full else 0):
                pull, gap = 0.0, gaps[a]
                for j in range(d):
                    pull += precisions[k, gap, j] * centred[k, j]
                pulls[a] = pull
            for a in range(m if full else 0):
                for b in range(m):
                    centred[k, gaps[a]] -= spreads[k, a, b] * pulls[b]
            distance = 0.0
            for i in range(d):
                z = 0.0 if full else whiteners[k, i, 0] * centred[k, i]
                for j in range(i + 1 if full else 0):
                    z += whiteners[k, i, j] * centred[k, j]
                distance += z * z
            shares[row, k] = offsets[k] - 0.5 * distance
            best = max(best, shares[row, k])
        total = 0.0
        for k in range(count):
            shares[row, k] = math.exp(shares[row, k] - best)
            total += shares[row, k]
        densities[row] = best + math.log(total)

        for k in range(count):
            share = shares[row, k] = shares[row, k] / total
            for a in range(m):
                completed[row, gaps[a]] += share * (means[k, gaps[a]] + centred[k, gaps[a]])
            if len(weights) == 0 or share < _NEGLIGIBLE:
                continue
            share *= weights[row]
            last = d if full else 1
            grams[k, last, d] += share
            for i in range(d):
                value = share * centred[k, i]
                grams[k, last, i] += value
                if full:
                    for j in range(i + 1):
                        grams[k, i, j] += value * centred[k, j]
                else:
                    grams[k, 0, i] += value * centred[k, i]
            for a in range(m):
                if full:
                    for b in range(a + 1):
                        grams[k, gaps[a], gaps[b]] += share * spreads[k, a, b]
                else:
                    grams[k, 0, gaps[a]] += share / precisions[k, gaps[a], 0]
