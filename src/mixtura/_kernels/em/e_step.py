"""The E-step fused with its sums, a tile of rows at a time."""

from typing import Any

import numpy as np

from mixtura._kernels.em.accumulate import (
    add_monomials,
    enqueue,
    flush,
    fold_lanes,
    write_monomials,
)
from mixtura._kernels.em.densities import best_slot, exponentiate, score_strip
from mixtura._kernels.jit import lean_kernel
from mixtura._kernels.vectors.simd import total
from mixtura._kernels.vectors.strips import (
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


@lean_kernel
def e_step(
    X: Any, weights: Any, groups: Any, model: Any, cut: float, space: Any, queues: Any, out: Any
) -> None:
    """Add the rows to their components' sums, and each group's weighted log-likelihood to `out`.

    `weights` may be empty. Shares below exp(cut) times a row's largest are dropped.

    `groups` is (ends (G,), candidates (G, C), broad (G,)). The rows up to ``ends[g]`` are scored
    against ``candidates[g]``, of which the first ``broad[g]`` are summed as monomials, and the rest
    by `queues`. Exact EM has one group, with every component.

    `space` is (strips, scores, frame, monomials, sums); see `accumulate`. `out` is (totals (K, P),
    likelihoods (G,), labels (n,), masses (G, C)): the sums of monomials, those of log-densities,
    and unless `labels` is empty, each row's best component and each candidate's responsibility.
    """
    ends, candidates, broads = groups
    strips, scores, frame, monomials, sums = space
    totals, likelihoods, labels, masses = out
    rows, shares, lengths = queues[0], queues[1], queues[2]
    count, size = candidates.shape[1], height(X)
    spare, strip = X.shape[1] * size, np.intp(0)
    for group in range(len(ends)):
        components, broad, likelihood = candidates[group], broads[group], 0.0
        start, stop = ends[group - 1] if group else 0, ends[group]
        for first in range(start, stop, size):
            at, present = strip * scores.shape[1] * size, min(size, stop - first)
            transpose(X, first, strips)
            score_strip(strips, model, components, scores, at)
            best = read(strips, 2 * spare)
            if len(labels):
                write(strips, spare, best_slot(scores, at, count, best))
                for lane in range(present):
                    labels[first + lane] = item(components, int(item(strips, spare + lane)))
            normaliser, density = exponentiate(scores, at, count, best, cut)

            write(strips, 2 * spare, density)
            write(strips, spare, filled(X, 0.0))
            for lane in range(present):
                weight = item(weights, first + lane) if len(weights) else 1.0
                put(strips, spare + lane, weight)
                likelihood += weight * item(strips, 2 * spare + lane)
            write(strips, spare, read(strips, spare) / normaliser)
            for slot in range(count if len(labels) else 0):
                masses[group, slot] += total(read(scores, at + slot * size) * read(strips, spare))

            for slot in range(broad, count):
                k, place = item(components, slot), at + slot * size
                mask = above(read(scores, place) * read(strips, spare), filled(X, 0.0))
                while mask:
                    lane = first_lane(mask)
                    mask &= mask - 1
                    share = item(scores, place + lane) * item(strips, spare + lane)
                    if enqueue(rows, shares, lengths, k, first + lane, share):
                        flush(X, queues, k)

            if broad:
                write_monomials(strips, frame, monomials, strip)
                strip += 1
                if strip == len(scores) or first + size >= stop:
                    add_monomials(scores, monomials, strip, broad, (sums, components, totals))
                    strip = np.intp(0)
        likelihoods[group] = likelihood
        if start < stop and len(sums):
            fold_lanes(sums, components, broad, totals)
    for k in range(len(lengths)):
        if lengths[k]:
            flush(X, queues, k)
