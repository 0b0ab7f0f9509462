"""The E-step in two plain passes, which needs no plan but holds every row's every share.

Rows are held as (n / height, d, height), and shares as (n / height, K, height).
"""

import math
from typing import Any

import numpy as np

from mixtura._kernels.em.densities import exponentiate
from mixtura._kernels.jit import helper, kernel
from mixtura._kernels.vectors.simd import fma, maximum, total
from mixtura._kernels.vectors.strips import filled, height, item, put, read, transpose, write


@helper
def _distance(rows: Any, at: int, means: Any, roots: Any, k: int, z: Any) -> Any:
    """A strip's squared distances from component k. Forward substitution whitens it into `z`."""
    d = means.shape[1]
    size = height(rows)
    full = roots.shape[2] > 1
    distance = filled(rows, 0.0)
    for i in range(d):
        offset = read(rows, at + i * size) - means[k, i]
        for j in range(i if full else 0):
            offset = fma(read(z, j * size), -roots[k, i, j], offset)
        whitened = offset * (1 / roots[k, i, i if full else 0])
        write(z, i * size, whitened)
        distance = fma(whitened, whitened, distance)
    return distance


@helper
def _share_out(X: Any, weights: Any, model: Any, cut: float, space: Any) -> float:
    """Fill the rows and their weighted shares. Return the weighted log-likelihood."""
    log_weights, means, roots = model
    rows, shares, z = space
    count, d = means.shape
    size = height(rows)
    constants = np.empty(count)
    for k in range(count):
        constants[k] = log_weights[k] - 0.5 * d * math.log(2 * math.pi)
        for i in range(d):
            constants[k] -= math.log(roots[k, i, min(i, roots.shape[2] - 1)])
    likelihood = 0.0
    for strip in range(-(-len(X) // size)):
        transpose(X, strip * size, rows[strip])
        at = strip * count * size
        best = filled(rows, -np.inf)
        for k in range(count):
            distance = _distance(rows, strip * d * size, means, roots, k, z)
            score = constants[k] - distance * 0.5
            write(shares, at + k * size, score)
            best = maximum(score, best)
        normaliser, density = exponentiate(shares, at, count, best, cut)
        write(z, 0, filled(rows, 0.0))
        for lane in range(min(size, len(X) - strip * size)):
            put(z, lane, item(weights, strip * size + lane) if len(weights) else 1.0)
        weight = read(z, 0)
        likelihood += total(weight * density)
        factor = weight / normaliser
        for k in range(count):
            write(shares, at + k * size, read(shares, at + k * size) * factor)
    return likelihood


@helper
def _sum(space: Any, strips: int, k: int, means: Any, i: int, j: int) -> float:
    """Of component k's shares times its offsets in columns i and j. A negative column is 1."""
    rows, shares, _ = space
    d = rows.shape[1]
    size = height(rows)
    running = filled(rows, 0.0)
    for strip in range(strips):
        term = read(shares, (strip * shares.shape[1] + k) * size)
        if i >= 0:
            term = term * (read(rows, (strip * d + i) * size) - means[k, i])
        if j >= 0:
            term = term * (read(rows, (strip * d + j) * size) - means[k, j])
        running += term
    return total(running)


@helper
def _sum_up(space: Any, strips: int, counts: Any, means: Any, scatters: Any) -> bool:
    """Move the `means` to those of the shares, and fill the rest. Return whether all is finite."""
    count, d = means.shape
    full = scatters.shape[2] > 1
    finite = True
    for k in range(count):
        counts[k] = _sum(space, strips, k, means, -1, -1)
        for j in range(d if counts[k] > 0 else 0):
            means[k, j] += _sum(space, strips, k, means, -1, j) / counts[k]
        for i in range(d):
            for j in range(0 if full else i, i + 1):
                product = _sum(space, strips, k, means, i, j)
                scatters[k, i, j if full else 0] = product
                scatters[k, j, i if full else 0] = product
                finite &= math.isfinite(product)
    return finite


@kernel
def direct_e_step(
    X: Any, weights: Any, ends: Any, model: Any, cut: float, space: Any, out: Any
) -> bool:
    """Fill `out` from float64 rows, and return whether it is finite.

    The rows up to ``ends[g]`` meet the g-th of G equal runs of components. Exact EM has one group.

    `model` is (log-weights, means, lower Cholesky factors (K, d, d)), and `out` is (counts, means,
    scatters (K, d, d), log-likelihoods (G,)), whose means start as the model's. Diagonal matrices
    are (K, d, 1). `space` is (rows, shares, d strips), for the longest group. `weights` may be
    empty. Shares below exp(cut) times a row's largest are dropped.
    """
    log_weights, anchors, roots = model
    counts, means, scatters, likelihoods = out
    each = len(counts) // len(ends)
    finite = True
    for group in range(len(ends)):
        start = ends[group - 1] if group else 0
        stop = ends[group]
        first = group * each
        last = first + each
        own = (log_weights[first:last], anchors[first:last], roots[first:last])
        likelihoods[group] = _share_out(X[start:stop], weights[start:stop], own, cut, space)
        strips = -((start - stop) // height(X))
        finite &= math.isfinite(likelihoods[group])
        finite &= _sum_up(
            space, strips, counts[first:last], means[first:last], scatters[first:last]
        )
    return finite
