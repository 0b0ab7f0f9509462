"""The E-step fused with its sums, a tile of rows at a time."""

from typing import Any

import numpy as np

from mixtura._kernels.accumulate import add_monomials, enqueue, flush, write_monomials
from mixtura._kernels.densities import exponentiate, score_strip
from mixtura._kernels.jit import kernel
from mixtura._kernels.strips import (
    above,
    filled,
    first_lane,
    height,
    item,
    put,
    read,
    transpose,
    write,
)


@kernel
def e_step(
    X: Any,
    weights: Any,
    model: Any,
    cut: float,
    strips: Any,
    scores: Any,
    queued: Any,
    queues: Any,
    broad: Any,
) -> float:
    """Add the rows to every component's sums, and return their weighted log-likelihood.

    `weights` may be empty. Shares below `cut` times a row's largest are dropped. `scores` is
    (depth, K, height): a tile is `depth` strips. The components `queued` are summed by `queues`,
    and the others by `broad`, which is (chosen, frame, monomials, sums).
    """
    n, d = X.shape
    depth, count, size = scores.shape[0], scores.shape[1], height(X)
    rows, shares, lengths = queues[0], queues[1], queues[2]
    chosen, frame, monomials, sums = broad
    full, spare = model[0].shape[2] == d, d * size
    everyone, likelihood, strip = np.arange(count), 0.0, np.intp(0)
    for first in range(0, n, size):
        at, present = strip * count * size, min(size, n - first)
        transpose(X, first, strips)
        score_strip(strips, model, everyone, scores, at)
        total, density = exponentiate(scores, at, count, read(strips, 2 * spare), cut)

        write(strips, 2 * spare, density)
        write(strips, spare, filled(X, 0.0))
        for lane in range(present):
            weight = item(weights, first + lane) if len(weights) else 1.0
            put(strips, spare + lane, weight)
            likelihood += weight * item(strips, 2 * spare + lane)
        scale = read(strips, spare) / total
        write(strips, spare, scale)

        for index in range(len(queued)):
            k = item(queued, index)
            mask = above(read(scores, at + k * size) * scale, filled(X, 0.0))
            while mask:
                lane = first_lane(mask)
                mask &= mask - 1
                share = item(scores, at + k * size + lane) * item(strips, spare + lane)
                if enqueue(rows, shares, lengths, k, first + lane, share):
                    flush(X, queues, k)

        if len(chosen):
            start = strip * monomials.shape[1] * size
            write_monomials(strips, frame, full, read(strips, spare), monomials, start)
            strip += 1
            if strip == depth or first + size >= n:
                add_monomials(scores, monomials, strip, chosen, sums)
                strip = 0
    for index in range(len(queued)):
        flush(X, queues, item(queued, index))
    return likelihood
