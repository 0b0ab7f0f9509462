"""Rows with missing cells, with a component in each lane, since every row has its own gaps.

With P a component's precision and m the missing columns, the missing cells have the conditional
covariance inverse(P_mm), and the conditional mean -inverse(P_mm) P_mo u_o. The row so completed has
the Mahalanobis distance of its observed cells. Only P_mm is inverted, once for each run of rows
that lack the same columns.

A `model` is (constants, anchors, scales, biases, tolls, whiteners, precisions), each with the
blocks of components first and their lanes last. A component sees the row u = (x - anchor) * scale +
bias, in which P has a unit diagonal, and a missing column adds its toll to the score. The matrices
are (D, D), where D is d + 1 rounded up to `GROUP`; they are empty for diagonal covariances.

`space` is (gaps (T, M), counts (T,), runs (T,), held (B,), offsets (B, L), spreads (B, M, M, L),
pulls (M, L), rows (R, D, L), sums), for a tile of T rows with up to M gaps. Block b's offset and
spread are those of the run ``held[b]``.
"""

import math
from typing import Any

import numpy as np

from mixtura._kernels.jit import helper, lean_kernel
from mixtura._kernels.vectors.elementary import exp, log
from mixtura._kernels.vectors.simd import (
    add_to,
    fma,
    lanes,
    largest,
    load,
    maximum,
    root,
    splat,
    store,
    total,
    where_greater,
)
from mixtura._kernels.vectors.strips import item, put

#: Rows that share each load of a matrix.
GROUP = 4


@lean_kernel
def pattern_keys(X: Any, keys: Any) -> None:
    """Give rows with the same gaps one key, with the number of gaps in its upper 32 bits."""
    d = X.shape[1]
    for row in range(len(X)):
        count, mixed = 0, 0
        for j in range(d):
            absent = math.isnan(item(X, row * d + j))
            count += absent
            mixed += absent * ((j * 2654435761 + 97) ** 2 >> 16)
        keys[row] = count << 32 | mixed & 0xFFFFFFFF


@helper
def _find_gaps(X: Any, first: int, size: int, space: Any) -> None:
    """List each row's gaps, and name its run by the first row that has them."""
    gaps, counts, runs = space[0], space[1], space[2]
    d, most = X.shape[1], gaps.shape[1]
    for place in range(size):
        row, found, same = first + place, 0, first + place > 0
        for j in range(d):
            absent = math.isnan(item(X, row * d + j))
            same &= absent == math.isnan(item(X, max(row - 1, 0) * d + j))
            put(gaps, place * most + found, j)
            found += absent
        counts[place], runs[place] = found, runs[place - 1] if same else row


@helper
def _condition(model: Any, space: Any, block: int, place: int) -> None:
    """Set the block's offset, and its spread to inverse(P_mm) by the sweep operator."""
    constants, tolls, precisions = model[0], model[4], model[6]
    gaps, m, spreads = space[0], item(space[1], place), space[5]
    step, d, width = lanes(spreads), tolls.shape[1], precisions.shape[1]
    own, at = place * gaps.shape[1], block * spreads.shape[1] ** 2 * step
    offset, one = load(constants, block * step), splat(spreads.dtype.type(1))
    for a in range(m):
        gap = item(gaps, own + a)
        offset += load(tolls, (block * d + gap) * step)
        for b in range(m if width else 0):
            entry = load(precisions, ((block * width + gap) * width + item(gaps, own + b)) * step)
            store(spreads, at + (a * m + b) * step, entry)
    determinant = one
    for p in range(m if width else 0):
        lead = at + p * m * step
        pivot = maximum(load(spreads, lead + p * step), np.finfo(spreads.dtype).eps)
        determinant *= pivot
        if p % 4 == 3 or p == m - 1:  # Four pivots cannot underflow.
            offset -= 0.5 * log(determinant)
            determinant = one
        store(spreads, lead + p * step, one)
        inverse = one / pivot
        for b in range(m):
            store(spreads, lead + b * step, load(spreads, lead + b * step) * inverse)
        for a in range(m):
            if a != p:
                line = at + a * m * step
                factor = 0.0 - load(spreads, line + p * step)
                store(spreads, line + p * step, one - one)
                for b in range(m):
                    add_to(spreads, line + b * step, factor * load(spreads, lead + b * step))
    store(space[4], block * step, offset)


@helper
def _complete(X: Any, row: int, model: Any, space: Any, block: int, place: int, slot: int) -> None:
    """Write the completed u of the tile's row `place` to ``rows[slot]``."""
    anchors, scales, biases, precisions = model[1], model[2], model[3], model[6]
    gaps, counts, runs, held, _, spreads, pulls, rows, _ = space
    if item(held, block) != item(runs, place):
        _condition(model, space, block, place)
        put(held, block, item(runs, place))
    d, step, width, m = X.shape[1], lanes(rows), precisions.shape[1], item(counts, place)
    out, own, zero = slot * rows.shape[1] * step, place * gaps.shape[1], splat(X.dtype.type(0))
    for j in range(d):
        at = (block * d + j) * step
        u = fma(item(X, row * d + j) - load(anchors, at), load(scales, at), load(biases, at))
        store(rows, out + j * step, u)
    store(rows, out + d * step, zero)
    for a in range(m):
        store(rows, out + item(gaps, own + a) * step, zero)
    for a in range(m if width else 0):
        at, even, odd = (block * width + item(gaps, own + a)) * width * step, zero, zero
        for pair in range((d + 1) >> 1):
            j = 2 * pair * step
            even = fma(load(precisions, at + j), load(rows, out + j), even)
            odd = fma(load(precisions, at + j + step), load(rows, out + j + step), odd)
        store(pulls, a * step, even + odd)
    for a in range(m if width else 0):
        at, mean = (block * spreads.shape[1] ** 2 + a * m) * step, zero
        for b in range(m):
            mean -= load(spreads, at + b * step) * load(pulls, b * step)
        store(rows, out + item(gaps, own + a) * step, mean)


@helper
def _distances(whiteners: Any, block: int, rows: Any, d: int) -> Any:
    """The squared distances of the first four `rows`."""
    step, width = lanes(rows), whiteners.shape[1]
    second = rows.shape[1] * step
    third, fourth = 2 * second, 3 * second
    a = b = c = e = zero = splat(rows.dtype.type(0))
    for pair in range((d + 1) >> 1):
        j = 2 * pair * step
        if width:
            at = (block * width + 2 * pair) * width * step
            a0 = a1 = b0 = b1 = c0 = c1 = e0 = e1 = zero
            for column in range(2 * pair + 2):
                j = column * step
                w0, w1 = load(whiteners, at + j), load(whiteners, at + width * step + j)
                u, v = load(rows, j), load(rows, second + j)
                a0, a1, b0, b1 = fma(w0, u, a0), fma(w1, u, a1), fma(w0, v, b0), fma(w1, v, b1)
                u, v = load(rows, third + j), load(rows, fourth + j)
                c0, c1, e0, e1 = fma(w0, u, c0), fma(w1, u, c1), fma(w0, v, e0), fma(w1, v, e1)
        else:
            a0, a1 = load(rows, j), load(rows, j + step)
            b0, b1 = load(rows, second + j), load(rows, second + j + step)
            c0, c1 = load(rows, third + j), load(rows, third + j + step)
            e0, e1 = load(rows, fourth + j), load(rows, fourth + j + step)
        a, b = fma(a0, a0, fma(a1, a1, a)), fma(b0, b0, fma(b1, b1, b))
        c, e = fma(c0, c0, fma(c1, c1, c)), fma(e0, e0, fma(e1, e1, e))
    return a, b, c, e


@helper
def _score(X: Any, first: int, size: int, model: Any, space: Any, block: int, scores: Any) -> None:
    """Write the block's scores for a tile. `scores` has room for whole groups of rows."""
    offsets, rows = space[4], space[7]
    step, stride = lanes(rows), scores.shape[1]
    for start in range(0, size, GROUP):
        at = (first + start) * stride + block * step
        for slot in range(min(GROUP, size - start)):
            _complete(X, first + start + slot, model, space, block, start + slot, slot)
            store(scores, at + slot * stride, load(offsets, block * step))
        a, b, c, e = _distances(model[5], block, rows, X.shape[1])
        add_to(scores, at, -0.5 * a)
        add_to(scores, at + stride, -0.5 * b)
        add_to(scores, at + 2 * stride, -0.5 * c)
        add_to(scores, at + 3 * stride, -0.5 * e)


@helper
def _normalise(scores: Any, row: int) -> float:
    """Turn a row's scores into shares. Return its log-density."""
    start, stop, step = row * scores.shape[1], (row + 1) * scores.shape[1], lanes(scores)
    best, sums = load(scores, start), splat(scores.dtype.type(0))
    for at in range(start, stop, step):
        best = maximum(load(scores, at), best)
    peak = largest(best)
    for at in range(start, stop, step):
        shares = exp(load(scores, at) - peak)
        sums += shares
        store(scores, at, shares)
    normaliser = total(sums)
    for at in range(start, stop, step):
        store(scores, at, load(scores, at) * (1 / normaliser))
    return float(peak + math.log(normaliser))


@lean_kernel
def _add_products(rows: Any, count: int, d: int, sums: Any) -> None:
    """Add the products of `count` rows to `sums`, which is laid out as `accumulate`'s grams."""
    width, step, zero = rows.shape[1], lanes(rows), splat(rows.dtype.type(0))
    line = width * step
    if len(sums) != width:
        for j in range(d + 1):
            squares = firsts = zero
            for slot in range(count):
                u = load(rows, slot * line + j * step)
                squares = fma(u, u, squares)
                firsts = fma(u, load(rows, slot * line + d * step), firsts)
            add_to(sums, j * step, squares)
            add_to(sums, line + j * step, firsts)
        return
    for i in range(0, d + 1, GROUP):
        for j in range(0, min(i + GROUP, d + 1), 2):
            a0 = a1 = b0 = b1 = c0 = c1 = e0 = e1 = zero
            for slot in range(count):
                left, right = slot * line + i * step, slot * line + j * step
                w0, w1 = load(rows, right), load(rows, right + step)
                u, v = load(rows, left), load(rows, left + step)
                a0, a1, b0, b1 = fma(w0, u, a0), fma(w1, u, a1), fma(w0, v, b0), fma(w1, v, b1)
                u, v = load(rows, left + 2 * step), load(rows, left + 3 * step)
                c0, c1, e0, e1 = fma(w0, u, c0), fma(w1, u, c1), fma(w0, v, e0), fma(w1, v, e1)
            out = i * line + j * step
            add_to(sums, out, a0)
            add_to(sums, out + step, a1)
            add_to(sums, out + line, b0)
            add_to(sums, out + line + step, b1)
            add_to(sums, out + 2 * line, c0)
            add_to(sums, out + 2 * line + step, c1)
            add_to(sums, out + 3 * line, e0)
            add_to(sums, out + 3 * line + step, e1)


@helper
def _weigh(space: Any, block: int, place: int, slot: int, d: int, masses: Any) -> None:
    """Make ``rows[slot]`` ready for `_add_products`, and add the variances of its gaps."""
    gaps, m, spreads, rows, sums = space[0], item(space[1], place), space[5], space[7], space[8]
    width, step, own, roots = rows.shape[1], lanes(rows), place * gaps.shape[1], root(masses)
    for j in range(slot * width, slot * width + d):
        store(rows, j * step, load(rows, j * step) * roots)
    store(rows, (slot * width + d) * step, roots)
    for a in range(m):
        gap = item(gaps, own + a)
        if len(sums) != width:
            add_to(sums, gap * step, masses)
            continue
        for b in range(a + 1):
            spread = load(spreads, (block * spreads.shape[1] ** 2 + a * m + b) * step)
            add_to(sums, (gap * width + item(gaps, own + b)) * step, masses * spread)


@helper
def _fill(model: Any, space: Any, block: int, place: int, shares: Any, cells: Any, at: int) -> None:
    """Add the block's part of the conditional means of ``rows[0]`` to ``cells[at:]``."""
    anchors, scales, biases, gaps, rows = model[1], model[2], model[3], space[0], space[7]
    for a in range(item(space[1], place)):
        gap = item(gaps, place * gaps.shape[1] + a)
        own = (block * anchors.shape[1] + gap) * lanes(rows)
        shift = (load(rows, gap * lanes(rows)) - load(biases, own)) / load(scales, own)
        put(cells, at + gap, item(cells, at + gap) + total(shares * (load(anchors, own) + shift)))


@lean_kernel
def incomplete_rows(X: Any, weights: Any, model: Any, cut: float, space: Any, out: Any) -> None:
    """Fill `out`: (densities (n,), shares (n up to whole groups, B L), completed, grams).

    `completed` (n, d) starts as X with zeros in its gaps, and gets the conditional means. `grams`
    (B, ., D, L) gets the weighted expected products of (u, 1). Either or both are empty. Shares
    below `cut` add to neither.
    """
    densities, shares, completed, grams = out
    rows, sums, tile = space[7], space[8], len(space[0])
    (n, d), step, blocks = X.shape, lanes(X), len(model[0])
    for first in range(0, n, tile):
        size = min(tile, n - first)
        _find_gaps(X, first, size, space)
        for block in range(blocks):
            _score(X, first, size, model, space, block, shares)
        for row in range(first, first + size):
            densities[row] = _normalise(shares, row)
        for block in range(blocks if len(completed) or len(grams) else 0):
            slot = np.intp(0)
            for row in range(first, first + size):
                own = load(shares, (row * blocks + block) * step)
                if not largest(own) > cut:
                    continue
                own = where_greater(own, cut, own, 0.0)
                _complete(X, row, model, space, block, row - first, slot)
                if len(completed):
                    _fill(model, space, block, row - first, own, completed, row * d)
                    continue
                _weigh(space, block, row - first, slot, d, own * item(weights, row))
                slot += 1
                if slot == len(rows):
                    _add_products(rows, slot, d, sums)
                    slot = np.intp(0)
            if len(grams):
                _add_products(rows, slot, d, sums)
                for at in range(sums.size):
                    put(
                        grams,
                        block * sums.size + at,
                        item(grams, block * sums.size + at) + item(sums, at),
                    )
                    put(sums, at, 0.0)
