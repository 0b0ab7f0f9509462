"""The truncated E-step, in which rows with the same best component share their candidates."""

from typing import Any

import numpy as np

from mixtura._kernels.accumulate import enqueue, flush
from mixtura._kernels.densities import exponentiate, score_strip
from mixtura._kernels.jit import kernel
from mixtura._kernels.simd import total, where_greater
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
def truncated_step(
    X: Any, weights: Any, groups: Any, model: Any, cut: float, space: Any, queues: Any, found: Any
) -> float:
    """Add rows that are sorted into groups to `queues`; return their weighted log-likelihood.

    `groups` is (ends (G,), candidates (G, C)), and `space` is (strips, scores (1, C, height)).
    `found` gets each row's best component, (n,), and each candidate's responsibility, (G, C).
    """
    ends, candidates = groups
    strips, scores = space
    labels, masses = found
    rows, shares, lengths = queues[0], queues[1], queues[2]
    count, size = candidates.shape[1], height(X)
    spare, origin = X.shape[1] * size, np.intp(0)
    likelihood = 0.0
    for group in range(len(ends)):
        components = candidates[group]
        for first in range(ends[group - 1] if group else 0, ends[group], size):
            present = min(size, ends[group] - first)
            transpose(X, first, strips)
            score_strip(strips, model, components, scores, origin)
            best, label = read(strips, 2 * spare), filled(X, 0.0)
            for slot in range(count):
                label = where_greater(best, read(scores, slot * size), label, slot)
            sums, density = exponentiate(scores, origin, count, best, cut)

            write(strips, 0, label)
            write(strips, 2 * spare, density)
            write(strips, spare, filled(X, 0.0))
            for lane in range(present):
                labels[first + lane] = item(components, int(item(strips, lane)))
                put(strips, spare + lane, weights[first + lane])
                likelihood += weights[first + lane] * item(strips, 2 * spare + lane)
            scale = read(strips, spare) / sums
            for slot in range(count):
                k, share = item(components, slot), read(scores, slot * size) * scale
                masses[group, slot] += total(share)
                write(strips, 0, share)
                mask = above(share, filled(X, 0.0))
                while mask:
                    lane = first_lane(mask)
                    mask &= mask - 1
                    if enqueue(rows, shares, lengths, k, first + lane, item(strips, lane)):
                        flush(X, queues, k)
    for k in range(len(lengths)):
        flush(X, queues, k)
    return likelihood
