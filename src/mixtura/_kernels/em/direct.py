"""The E-step in two plain passes, which holds every row's share in every component."""

import math
from typing import Any

import numpy as np

from mixtura._kernels.jit import helper, kernel
from mixtura._kernels.vectors.strips import item, put


@helper
def _centre(columns: Any, means: Any, k: int, offsets: Any) -> None:
    d, n = columns.shape
    for j in range(d):
        mean = means[k, j]
        for at in range(j * n, (j + 1) * n):
            put(offsets, at, item(columns, at) - mean)


@helper
def _score(offsets: Any, whiteners: Any, k: int, z: Any, scores: Any) -> None:
    """Take half of each row's squared distance from the component's `scores`."""
    (d, n), full = offsets.shape, whiteners.shape[2] > 1
    for i in range(d):
        for row in range(n):
            put(z, row, 0.0)
        for j in range(0 if full else i, i + 1):
            factor = whiteners[k, i, j if full else 0]
            for row in range(n):
                put(z, row, item(z, row) + factor * item(offsets, j * n + row))
        for row in range(n):
            put(scores, k * n + row, item(scores, k * n + row) - 0.5 * item(z, row) ** 2)


@helper
def _share(scores: Any, row: int, weight: float, cut: float) -> float:
    """Replace a row's scores by its weight's shares. Return its log-density."""
    (count, n), best, mass = scores.shape, -np.inf, 0.0
    for k in range(count):
        best = max(best, item(scores, k * n + row))
    for k in range(count):
        behind = item(scores, k * n + row) - best
        share = 0.0 if behind < cut else math.exp(behind)
        put(scores, k * n + row, share)
        mass += share
    for k in range(count):
        put(scores, k * n + row, item(scores, k * n + row) / mass * weight)
    return best + math.log(mass)


@helper
def _sum(shares: Any, k: int, left: Any, i: int, right: Any, j: int) -> float:
    """Of the products of a component's shares, line i of `left` and line j of `right`."""
    n, total = shares.shape[1], 0.0
    for row in range(n):
        total += item(shares, k * n + row) * item(left, i * n + row) * item(right, j * n + row)
    return total


@kernel
def direct_e_step(columns: Any, weights: Any, model: Any, cut: float, out: Any) -> float:
    """Fill `out` from `columns` (d, n), and return the weighted log-likelihood.

    `model` is (constants, means, whiteners (K, d, d)), and `out` is (counts, means, scatters
    (K, d, d)), whose means start as the model's. Diagonal matrices are (K, d, 1). `weights` may be
    empty. Shares below exp(cut) times a row's largest are dropped.
    """
    (constants, anchors, whiteners), (counts, means, scatters) = model, out
    (d, n), count, full = columns.shape, len(counts), whiteners.shape[2] > 1
    shares, offsets, z, ones = np.empty((count, n)), np.empty((d, n)), np.empty(n), np.empty(n)
    for k in range(count):
        for row in range(n):
            shares[k, row], ones[row] = constants[k], 1.0
        _centre(columns, anchors, k, offsets)
        _score(offsets, whiteners, k, z, shares)
    likelihood = 0.0
    for row in range(n):
        weight = weights[row] if len(weights) else 1.0
        likelihood += weight * _share(shares, row, weight, cut)
    for k in range(count):
        counts[k] = _sum(shares, k, ones, 0, ones, 0)
        _centre(columns, anchors, k, offsets)
        for j in range(d if counts[k] > 0 else 0):
            means[k, j] += _sum(shares, k, offsets, j, ones, 0) / counts[k]
        _centre(columns, means, k, offsets)
        for i in range(d):
            for j in range(0 if full else i, i + 1):
                product = _sum(shares, k, offsets, i, offsets, j)
                scatters[k, i, j if full else 0] = scatters[k, j, i if full else 0] = product
    return likelihood
