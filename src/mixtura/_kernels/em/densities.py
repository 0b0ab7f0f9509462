"""Weighted log-densities of a strip of rows under each component.

A `model` is the tuple (factors, biases, constants, anchors, far). Component k scores a row x as
``constants[k] - |factors[k] @ u + biases[k]|^2``, where u is x, or ``x - anchors[k]`` if
``far[k]``. `factors` is (K, d, d) and lower triangular, or (K, d, 1) for diagonal covariances.
"""

from typing import Any

import numpy as np

from mixtura._kernels.jit import helper, kernel, lean_kernel
from mixtura._kernels.vectors.elementary import log
from mixtura._kernels.vectors.simd import fma, maximum, where_greater
from mixtura._kernels.vectors.strips import (
    exp_above,
    filled,
    height,
    item,
    put,
    read,
    transpose,
    write,
)


@helper
def _diagonal_distance(strips: Any, at: int, factors: Any, biases: Any, k: int) -> Any:
    d, size = biases.shape[1], height(strips)
    distance = filled(strips, 0.0)
    for j in range(d):
        z = fma(read(strips, at + j * size), item(factors, k * d + j), item(biases, k * d + j))
        distance = fma(z, z, distance)
    return distance


@helper
def _score_diagonals(strips: Any, model: Any, components: Any, scores: Any, at: int) -> Any:
    """Score components four at a time, since one sum alone waits on its own last term.

    Returns how many were scored. It stops at a far one.
    """
    factors, biases, constants, _, far = model
    d, size, done = biases.shape[1], height(strips), 0
    while done + 4 <= len(components):
        a, b = item(components, done), item(components, done + 1)
        c, e = item(components, done + 2), item(components, done + 3)
        if far[a] or far[b] or far[c] or far[e]:
            break
        s0 = s1 = s2 = s3 = filled(strips, 0.0)
        for j in range(d):
            x = read(strips, j * size)
            z = fma(x, item(factors, a * d + j), item(biases, a * d + j))
            s0 = fma(z, z, s0)
            z = fma(x, item(factors, b * d + j), item(biases, b * d + j))
            s1 = fma(z, z, s1)
            z = fma(x, item(factors, c * d + j), item(biases, c * d + j))
            s2 = fma(z, z, s2)
            z = fma(x, item(factors, e * d + j), item(biases, e * d + j))
            s3 = fma(z, z, s3)
        s0, s1 = item(constants, a) - s0, item(constants, b) - s1
        s2, s3 = item(constants, c) - s2, item(constants, e) - s3
        write(scores, at + done * size, s0)
        write(scores, at + (done + 1) * size, s1)
        write(scores, at + (done + 2) * size, s2)
        write(scores, at + (done + 3) * size, s3)
        best = maximum(s3, maximum(s2, maximum(s1, maximum(s0, read(strips, 2 * d * size)))))
        write(strips, 2 * d * size, best)
        done += 4
    return done


@helper
def _triangular_distance(strips: Any, at: int, factors: Any, biases: Any, k: int) -> Any:
    d, size = biases.shape[1], height(strips)
    distance = filled(strips, 0.0)
    # The rows left over from blocks of four come first, where the triangle is narrow.
    head, a = d & 3, k * d * d
    if head > 0:
        x0 = read(strips, at)
        z = fma(x0, item(factors, a), item(biases, k * d))
        distance = z * z
        if head > 1:
            x1 = read(strips, at + size)
            z = fma(x0, item(factors, a + d), item(biases, k * d + 1))
            z = fma(x1, item(factors, a + d + 1), z)
            distance = fma(z, z, distance)
            if head > 2:
                z = fma(x0, item(factors, a + 2 * d), item(biases, k * d + 2))
                z = fma(x1, item(factors, a + 2 * d + 1), z)
                z = fma(read(strips, at + 2 * size), item(factors, a + 2 * d + 2), z)
                distance = fma(z, z, distance)
    for block in range(d >> 2):
        i = head + 4 * block
        a = (k * d + i) * d
        b, c, e = a + d, a + 2 * d, a + 3 * d
        z0 = filled(strips, item(biases, k * d + i))
        z1 = filled(strips, item(biases, k * d + i + 1))
        z2 = filled(strips, item(biases, k * d + i + 2))
        z3 = filled(strips, item(biases, k * d + i + 3))
        for j in range(i + 1):
            x = read(strips, at + j * size)
            z0 = fma(x, item(factors, a + j), z0)
            z1 = fma(x, item(factors, b + j), z1)
            z2 = fma(x, item(factors, c + j), z2)
            z3 = fma(x, item(factors, e + j), z3)
        x = read(strips, at + (i + 1) * size)
        z1 = fma(x, item(factors, b + i + 1), z1)
        z2 = fma(x, item(factors, c + i + 1), z2)
        z3 = fma(x, item(factors, e + i + 1), z3)
        x = read(strips, at + (i + 2) * size)
        z2 = fma(x, item(factors, c + i + 2), z2)
        z3 = fma(x, item(factors, e + i + 2), z3)
        z3 = fma(read(strips, at + (i + 3) * size), item(factors, e + i + 3), z3)
        distance = fma(z3, z3, fma(z2, z2, fma(z1, z1, fma(z0, z0, distance))))
    return distance


@helper
def _score_plane(strips: Any, model: Any, components: Any, scores: Any, at: int) -> Any:
    """`score_strip` for two columns, where the general loops would cost more than their sums."""
    factors, biases, constants, anchors, _ = model
    size = height(strips)
    x, y, best = read(strips, 0), read(strips, size), filled(strips, -np.inf)
    for slot in range(len(components)):
        k = item(components, slot)
        u, v = x - item(anchors, 2 * k), y - item(anchors, 2 * k + 1)
        first = fma(u, item(factors, 4 * k), item(biases, 2 * k))
        second = fma(u, item(factors, 4 * k + 2), item(biases, 2 * k + 1))
        second = fma(v, item(factors, 4 * k + 3), second)
        score = item(constants, k) - fma(first, first, second * second)
        write(scores, at + slot * size, score)
        best = maximum(score, best)
    return best


@lean_kernel
def score_strip(strips: Any, model: Any, components: Any, scores: Any, at: int) -> None:
    """Write the scores of the listed components to ``scores[at:]``, a strip each.

    `strips` holds the d columns and has room for d + 1 more. The last gets the best score.
    """
    factors, biases, constants, anchors, far = model
    d, size = biases.shape[1], height(strips)
    # The best score stays in memory: the sums need all the registers.
    best = 2 * d * size
    write(strips, best, filled(strips, -np.inf))
    if d == factors.shape[2] == 2:
        write(strips, best, _score_plane(strips, model, components, scores, at))
        return
    done = _score_diagonals(strips, model, components, scores, at) if factors.shape[2] < d else 0
    for slot in range(done, len(components)):
        k, source = item(components, slot), 0
        if far[k]:
            source = d * size
            for j in range(d):
                write(strips, source + j * size, read(strips, j * size) - item(anchors, k * d + j))
        if factors.shape[2] == d:
            distance = _triangular_distance(strips, source, factors, biases, k)
        else:
            distance = _diagonal_distance(strips, source, factors, biases, k)
        score = item(constants, k) - distance
        write(scores, at + slot * size, score)
        write(strips, best, maximum(score, read(strips, best)))


@helper
def best_slot(scores: Any, at: int, count: int, best: Any) -> Any:
    """The first of `count` strips of scores that equals `best`, lane by lane, as a float."""
    slot = filled(scores, 0.0)
    for k in range(count - 1, -1, -1):
        slot = where_greater(best, read(scores, at + k * height(scores)), slot, k)
    return slot


@helper
def exponentiate(scores: Any, at: int, count: int, best: Any, cut: float) -> Any:
    """Replace scores by exp(score - best), or 0 below exp(cut). Return their sum and log-sum."""
    size = height(scores)
    total = filled(scores, 0.0)
    for k in range(count):
        share = exp_above(read(scores, at + k * size) - best, cut)
        total += share
        write(scores, at + k * size, share)
    # The logarithm does not pass a NaN on, and the callers look for one.
    return total, fma(total, 0.0, best + log(total))


@kernel
def posterior(
    X: Any, model: Any, strips: Any, scores: Any, densities: Any, labels: Any, shares: Any
) -> None:
    """Fill each row's log-density and best component, and `shares` (n, K) unless it is empty."""
    n, d = X.shape
    count, size = len(model[2]), height(X)
    # A literal 0 would have the callees compiled once more.
    everyone, origin = np.arange(count), np.intp(0)
    cut = np.log(np.float64(np.finfo(X.dtype).tiny)) + 1
    for first in range(0, n, size):
        transpose(X, first, strips)
        score_strip(strips, model, everyone, scores, origin)
        best = read(strips, 2 * d * size)
        label = best_slot(scores, origin, count, best)
        total, density = exponentiate(scores, origin, count, best, cut)
        write(strips, 0, density)
        write(strips, size, label)
        write(strips, 2 * size, 1.0 / total)
        for lane in range(min(size, n - first)):
            densities[first + lane] = item(strips, lane)
            labels[first + lane] = item(strips, size + lane)
            for k in range(shares.shape[1]):
                share = item(scores, k * size + lane)
                shares[first + lane, k] = share * item(strips, 2 * size + lane)


@lean_kernel
def likeliest_listed(
    X: Any, ends: Any, listed: Any, starts: Any, model: Any, strips: Any, scores: Any, out: Any
) -> None:
    """Score the rows up to ``ends[g]`` against ``listed[starts[g] : starts[g + 1]]``.

    `out` gets each row's best component, and that one's score.
    """
    labels, bests = out
    size, origin = height(X), np.intp(0)
    for group in range(len(ends)):
        components = listed[starts[group] : starts[group + 1]]
        for first in range(ends[group - 1] if group else 0, ends[group], size):
            transpose(X, first, strips)
            score_strip(strips, model, components, scores, origin)
            best = read(strips, 2 * X.shape[1] * size)
            write(strips, 0, best_slot(scores, origin, len(components), best))
            for lane in range(min(size, ends[group] - first)):
                labels[first + lane] = item(components, int(item(strips, lane)))
                bests[first + lane] = item(strips, 2 * X.shape[1] * size + lane)


@kernel
def component_scores(X: Any, model: Any, strips: Any, scores: Any, out: Any) -> None:
    """Fill `out` (K, n) with every component's score. Its rows are padded to whole strips."""
    count, size = len(out), height(X)
    everyone, origin = np.arange(count), np.intp(0)
    for first in range(0, len(X), size):
        transpose(X, first, strips)
        score_strip(strips, model, everyone, scores, origin)
        for k in range(count):
            write(out, k * out.shape[1] + first, read(scores, k * size))


@lean_kernel
def invert_lower(lower: Any, inverse: Any) -> None:
    """Invert lower triangular matrices (K, d, d) into `inverse`, which starts as zeros."""
    d = lower.shape[1]
    for k in range(len(lower)):
        for i in range(d):
            for p in range(i):
                factor, row, earlier = lower[k, i, p], (k * d + i) * d, (k * d + p) * d
                for j in range(p + 1):
                    put(
                        inverse,
                        row + j,
                        item(inverse, row + j) - factor * item(inverse, earlier + j),
                    )
            inverse[k, i, i] = 1.0
            scale = 1.0 / lower[k, i, i]
            for j in range(i + 1):
                inverse[k, i, j] *= scale
