"""Sums of rows and of their products, weighted by responsibility. There are two ways.

*Queues* take only the rows that matter to a component, centre them on its anchor and sum in
float64, so nothing cancels. The tuple `queues` is (rows (K, C), shares (K, C), lengths (K,),
anchors (K, d), panel (C, D), grams), where D is d + 1 rounded up to `PANEL`. With v = (x - anchor,
1), ``grams[k]`` is the lower triangle of the sum of v v', (D, D); or its diagonal and its row d,
(2, D), for diagonal covariances.

*Monomials* suit broad components in few dimensions, which share most rows: one product of all the
responsibilities with 1, u_i and u_i u_j of the standardised rows u.
"""

import math
from typing import Any

from mixtura._kernels.jit import helper, lean_kernel
from mixtura._kernels.vectors.simd import (
    VECTOR_BYTES,
    add_to,
    add_totals,
    fma,
    lanes,
    load,
    prefetch,
    splat,
    store,
    total,
)
from mixtura._kernels.vectors.strips import filled, height, item, put, read, write

#: The float64 columns of one block of a Gram matrix.
PANEL = VECTOR_BYTES // 4


@helper
def _add_gram(panel: Any, length: int, d: int, grams: Any, at: int) -> None:
    width, half = panel.shape[1], lanes(panel)
    for j in range(0, d + 1, PANEL):
        for i in range(j, d + 1, 4):
            a0 = a1 = b0 = b1 = c0 = c1 = e0 = e1 = splat(0.0)
            for row in range(length):
                left, right = load(panel, row * width + j), load(panel, row * width + j + half)
                a, b = item(panel, row * width + i), item(panel, row * width + i + 1)
                c, e = item(panel, row * width + i + 2), item(panel, row * width + i + 3)
                a0, a1 = fma(left, a, a0), fma(right, a, a1)
                b0, b1 = fma(left, b, b0), fma(right, b, b1)
                c0, c1 = fma(left, c, c0), fma(right, c, c1)
                e0, e1 = fma(left, e, e0), fma(right, e, e1)
            out = at + i * width + j
            add_to(grams, out, a0)
            add_to(grams, out + half, a1)
            add_to(grams, out + width, b0)
            add_to(grams, out + width + half, b1)
            add_to(grams, out + 2 * width, c0)
            add_to(grams, out + 2 * width + half, c1)
            add_to(grams, out + 3 * width, e0)
            add_to(grams, out + 3 * width + half, e1)


@helper
def _add_diagonal(panel: Any, length: int, d: int, grams: Any, at: int) -> None:
    width = panel.shape[1]
    for j in range(0, d + 1, lanes(panel)):
        squares = sums = splat(0.0)
        for row in range(length):
            values = load(panel, row * width + j)
            squares = fma(values, values, squares)
            sums = fma(values, item(panel, row * width + d), sums)
        add_to(grams, at + j, squares)
        add_to(grams, at + width + j, sums)


@lean_kernel
def flush(X: Any, queues: Any, k: int) -> None:
    """Add the rows that wait for component k to its Gram matrix."""
    rows, shares, lengths, anchors, panel, grams = queues
    d, width, length = X.shape[1], panel.shape[1], lengths[k]
    for place in range(length):
        row, root = rows[k, place] * d, math.sqrt(shares[k, place])
        for j in range(d):
            put(panel, place * width + j, root * (item(X, row + j) - item(anchors, k * d + j)))
        put(panel, place * width + d, root)
    if grams.shape[1] == width:
        _add_gram(panel, length, d, grams, k * width * width)
    else:
        _add_diagonal(panel, length, d, grams, k * 2 * width)
    lengths[k] = 0


@helper
def enqueue(rows: Any, shares: Any, lengths: Any, k: int, row: int, share: float) -> bool:
    """Queue a row for component k. Return whether the queue is now full."""
    length = item(lengths, k)
    put(rows, k * rows.shape[1] + length, row)
    put(shares, k * rows.shape[1] + length, share)
    put(lengths, k, length + 1)
    return length + 1 == rows.shape[1]


@lean_kernel
def add_assigned(X: Any, components: Any, weights: Any, queues: Any) -> None:
    """Add row i to each of ``components[i]`` with ``weights[i]``; both are (n, c)."""
    rows, shares, lengths = queues[0], queues[1], queues[2]
    for row in range(len(X)):
        for slot in range(components.shape[1]):
            k, share = components[row, slot], weights[row, slot]
            if share > 0 and enqueue(rows, shares, lengths, k, row, share):
                flush(X, queues, k)
    for k in range(len(lengths)):
        flush(X, queues, k)


@helper
def write_monomials(strips: Any, frame: Any, monomials: Any, strip: int) -> None:
    """Write weight times 1, u_i, then u_i u_j, to ``monomials[strip]``.

    `frame` is (centre, axes, full): u = axes @ (x - centre), with axes (d, d), or (d, 1) for a
    diagonal, and j <= i if full, or else j = i. `strips` holds x, then the weight; it is spoilt.
    """
    centre, axes, full = frame
    d, size = len(centre), height(strips)
    at, weight, source = strip * monomials.shape[1] * size, read(strips, d * size), d * size
    for i in range(d):
        write(strips, i * size, read(strips, i * size) - item(centre, i))
    write(monomials, at, weight)
    product = at + (d + 1) * size
    for i in range(d):
        if axes.shape[1] == 1:
            u = read(strips, i * size) * item(axes, i)
        else:
            u = filled(strips, 0.0)
            for j in range(d):
                u = fma(read(strips, j * size), item(axes, i * d + j), u)
        write(strips, source + i * size, u)
        u *= weight
        write(monomials, at + (i + 1) * size, u)
        for j in range(0 if full else i, i + 1):
            write(monomials, product, u * read(strips, source + j * size))
            product += size


@helper
def add_monomials(shares: Any, monomials: Any, depth: int, broad: int, out: Any) -> None:
    """Add the products of `depth` strips of shares and of monomials to the first `broad` sums.

    `shares` is (strips, C, height), `monomials` (strips, P, height), and `out` is (sums (B, P,
    lanes), components, totals (K, P)). They go to `sums` lane by lane or, if that is empty, to the
    components' `totals`. B and C are multiples of 4, and P of 3.
    """
    size, step = height(shares), lanes(shares)
    count, terms = shares.shape[1], monomials.shape[1]
    for block in range(0, broad, 4):
        for p in range(0, terms, 3):
            a0 = a1 = a2 = b0 = b1 = b2 = splat(shares.dtype.type(0))
            c0 = c1 = c2 = e0 = e1 = e2 = a0
            for strip in range(depth):
                for part in range(size // step):
                    r = (strip * count + block) * size + part * step
                    m = (strip * terms + p) * size + part * step
                    m0, m1 = load(monomials, m), load(monomials, m + size)
                    m2 = load(monomials, m + 2 * size)
                    share = load(shares, r)
                    a0, a1, a2 = fma(share, m0, a0), fma(share, m1, a1), fma(share, m2, a2)
                    share = load(shares, r + size)
                    b0, b1, b2 = fma(share, m0, b0), fma(share, m1, b1), fma(share, m2, b2)
                    share = load(shares, r + 2 * size)
                    c0, c1, c2 = fma(share, m0, c0), fma(share, m1, c1), fma(share, m2, c2)
                    share = load(shares, r + 3 * size)
                    e0, e1, e2 = fma(share, m0, e0), fma(share, m1, e1), fma(share, m2, e2)
            _add_three(out, broad, block, p, a0, a1, a2)
            _add_three(out, broad, block + 1, p, b0, b1, b2)
            _add_three(out, broad, block + 2, p, c0, c1, c2)
            _add_three(out, broad, block + 3, p, e0, e1, e2)


@helper
def _add_three(out: Any, broad: int, slot: int, p: int, a: Any, b: Any, c: Any) -> None:
    sums, components, totals = out
    terms, step = totals.shape[1], lanes(sums)
    if len(sums):
        add_to(sums, (slot * terms + p) * step, a)
        add_to(sums, (slot * terms + p + 1) * step, b)
        add_to(sums, (slot * terms + p + 2) * step, c)
    elif slot < broad:
        add_totals(totals, item(components, slot) * terms + p, a, b, c)
        # A short list's components lie far apart, so the next block's are asked for early.
        prefetch(totals, item(components, min(slot + 4, broad - 1)) * terms + p)


@helper
def fold_lanes(sums: Any, components: Any, broad: int, totals: Any) -> None:
    """Move the first `broad` rows of `sums` to their components' rows of `totals`."""
    terms, step = sums.shape[1], lanes(sums)
    for slot in range((broad + 3) // 4 * 4):
        for p in range(terms):
            if slot < broad:
                totals[components[slot], p] += total(load(sums, (slot * terms + p) * step))
            store(sums, (slot * terms + p) * step, splat(sums.dtype.type(0)))
