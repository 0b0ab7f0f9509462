"""Rows with missing cells, with a component in each lane, since every row has its own gaps.

With P a component's precision and m the missing columns, the missing cells have the conditional
covariance inverse(P_mm), and the conditional mean -inverse(P_mm) P_mo u_o. The row so completed has
the Mahalanobis distance of its observed cells. Only P_mm is inverted, once for each run of rows
that lack the same columns.

A `model` is (constants, anchors, scales, biases, tolls, whiteners, precisions), each with the
blocks of components first and their lanes last. A component sees the row u = (x - anchor) * scale +
bias, in which P has a unit diagonal, and a missing column adds its toll to the score. The matrices
are (D, D), where D is d + 1 rounded up to `GROUP`; they are empty for diagonal covariances.
A whitener's rows are taken in pairs, so if d is odd they start with one of zeros.

`space` is (gaps (T, M), counts (T,), spreads (T,), means (T,), kept (B, C, L), pulls (M, L), rows
(R, D, L), sums), for a tile of at most T rows with up to M gaps. Scoring leaves in `kept` each
run's inverse(P_mm) and each row's conditional means, at the places that `spreads` and `means` give.
"""

import math
from typing import Any

import numpy as np

from mixtura._kernels.jit import helper, lean_kernel
from mixtura._kernels.vectors.elementary import exp, log
from mixtura._kernels.vectors.simd import (
    add_to,
    fma,
    keep_rolled,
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
def _find_gaps(X: Any, first: int, space: Any, diagonal: bool) -> int:
    """List the gaps of as many rows as a tile can keep, and return their number."""
    gaps, counts, spreads, means, kept = space[0], space[1], space[2], space[3], space[4]
    d, most, used = X.shape[1], gaps.shape[1], 0
    size = min(len(gaps), len(X) - first)
    for place in range(size):
        row, found, same = first + place, 0, place > 0
        for j in range(d):
            absent = math.isnan(item(X, row * d + j))
            same &= absent == math.isnan(item(X, max(row - 1, 0) * d + j))
            put(gaps, place * most + found, j)
            found += absent
        m = 0 if diagonal else found
        counts[place], spreads[place] = found, spreads[place - 1] if same else used
        means[place] = used if same else used + m * m
        used = means[place] + m + 1  # The 1 tells runs apart that keep nothing.
        if used > kept.shape[1]:
            return place
    return size


@helper
def _kept_at(space: Any, block: int, places: Any, place: int) -> int:
    return (block * space[4].shape[1] + item(places, place)) * lanes(space[4])


@helper
def _condition(model: Any, space: Any, block: int, place: int) -> Any:
    """Keep inverse(P_mm), by the sweep operator. Return the scores of a row at the mean."""
    constants, tolls, precisions = model[0], model[4], model[6]
    gaps, m, spreads = space[0], item(space[1], place), space[4]
    step, d, width = lanes(spreads), tolls.shape[1], precisions.shape[1]
    own, at = place * gaps.shape[1], _kept_at(space, block, space[2], place)
    offset, one = load(constants, block * step), splat(spreads.dtype.type(1))
    for a in range(m):
        gap = item(gaps, own + a)
        offset += load(tolls, (block * d + gap) * step)
        for b in range(m if width else 0):
            keep_rolled()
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
            keep_rolled()
            store(spreads, lead + b * step, load(spreads, lead + b * step) * inverse)
        for a in range(m):
            if a != p:
                line = at + a * m * step
                factor = 0.0 - load(spreads, line + p * step)
                store(spreads, line + p * step, one - one)
                for b in range(m):
                    keep_rolled()
                    add_to(spreads, line + b * step, factor * load(spreads, lead + b * step))
    return offset


@helper
def _standardise(
    X: Any, row: int, count: int, model: Any, rows: Any, block: int, slot: int
) -> None:
    """Write the u of `count` rows to ``rows[slot:]``, with NaN in their gaps."""
    anchors, scales, biases = model[1], model[2], model[3]
    d, step, width = X.shape[1], lanes(rows), rows.shape[1]
    for j in range(d):
        at = (block * d + j) * step
        anchor, scale, bias = load(anchors, at), load(scales, at), load(biases, at)
        for i in range(count):
            x = item(X, min(row + i, len(X) - 1) * d + j)
            store(rows, ((slot + i) * width + j) * step, fma(x - anchor, scale, bias))
    for i in range(count):
        store(rows, ((slot + i) * width + d) * step, splat(X.dtype.type(0)))


@helper
def _complete(model: Any, space: Any, block: int, place: int, slot: int) -> None:
    """Fill the gaps of ``rows[slot]``, which is the tile's row `place`, and keep their means."""
    precisions, (gaps, counts, spreads, means, kept, pulls, rows, _) = model[6], space
    step, width, m = lanes(rows), precisions.shape[1], item(counts, place)
    out, own, zero = slot * rows.shape[1] * step, place * gaps.shape[1], splat(rows.dtype.type(0))
    for a in range(m):
        store(rows, out + item(gaps, own + a) * step, zero)
    for a in range(m if width else 0):
        at = (block * width + item(gaps, own + a)) * width * step
        s0 = s1 = s2 = s3 = zero
        for group in range(width // GROUP):
            p, u = at + group * GROUP * step, out + group * GROUP * step
            s0 = fma(load(precisions, p), load(rows, u), s0)
            s1 = fma(load(precisions, p + step), load(rows, u + step), s1)
            s2 = fma(load(precisions, p + 2 * step), load(rows, u + 2 * step), s2)
            s3 = fma(load(precisions, p + 3 * step), load(rows, u + 3 * step), s3)
        store(pulls, a * step, (s0 + s1) + (s2 + s3))
    spread, found = _kept_at(space, block, spreads, place), _kept_at(space, block, means, place)
    for a in range(m if width else 0):
        mean = zero
        for b in range(m):
            mean -= load(kept, spread + (a * m + b) * step) * load(pulls, b * step)
        store(rows, out + item(gaps, own + a) * step, mean)
        store(kept, found + a * step, mean)


@helper
def _recall(model: Any, space: Any, block: int, place: int, slot: int) -> None:
    """Fill the same gaps again, with what `_complete` kept."""
    gaps, counts, _, means, kept, _, rows, _ = space
    step, found, zero = lanes(rows), _kept_at(space, block, means, place), splat(rows.dtype.type(0))
    for a in range(item(counts, place)):
        gap = slot * rows.shape[1] + item(gaps, place * gaps.shape[1] + a)
        store(rows, gap * step, load(kept, found + a * step) if model[6].shape[1] else zero)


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
            for column in range(2 * pair + 2 - (d & 1)):
                keep_rolled()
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
def _score(X: Any, first: int, size: int, model: Any, space: Any, block: int, out: Any) -> None:
    """Write the block's scores at the mean for a tile, and take half the squared distances off.

    `out` is the array of each, which may be one and the same. They have room for a group more.
    """
    peaks, scores = out
    spreads, rows = space[2], space[6]
    step, stride, offset = lanes(rows), scores.shape[1], load(model[0], 0)
    for place in range(size):
        if place == 0 or item(spreads, place) != item(spreads, place - 1):
            offset = _condition(model, space, block, place)
        at = (first + place) * stride + block * step
        store(scores, at, splat(X.dtype.type(0)))  # The last tile's last group may have run over.
        store(peaks, at, offset)
    for start in range(0, size, GROUP):
        _standardise(X, first + start, GROUP, model, rows, block, 0)
        for slot in range(min(GROUP, size - start)):
            _complete(model, space, block, start + slot, slot)
        at = (first + start) * stride + block * step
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
def _weigh(space: Any, block: int, place: int, slot: int, d: int, masses: Any, scales: Any) -> None:
    """Make ``rows[slot]`` ready for `_add_products`, and add the variances of its gaps.

    The `scales` weigh the row further, and divide those variances.
    """
    gaps, m, kept, rows, sums = space[0], item(space[1], place), space[4], space[6], space[7]
    at = _kept_at(space, block, space[2], place)
    width, step, own = rows.shape[1], lanes(rows), place * gaps.shape[1]
    roots = root(masses * scales)
    for j in range(slot * width, slot * width + d):
        store(rows, j * step, load(rows, j * step) * roots)
    store(rows, (slot * width + d) * step, roots)
    for a in range(m):
        gap = item(gaps, own + a)
        if len(sums) != width:
            add_to(sums, gap * step, masses)
            continue
        for b in range(a + 1):
            spread = load(kept, at + (a * m + b) * step)
            add_to(sums, (gap * width + item(gaps, own + b)) * step, masses * spread)


@helper
def _fill(model: Any, space: Any, block: int, place: int, shares: Any, cells: Any, at: int) -> None:
    """Add the block's part of the conditional means of ``rows[0]`` to ``cells[at:]``."""
    anchors, scales, biases, gaps, rows = model[1], model[2], model[3], space[0], space[6]
    for a in range(item(space[1], place)):
        gap = item(gaps, place * gaps.shape[1] + a)
        own = (block * anchors.shape[1] + gap) * lanes(rows)
        shift = (load(rows, gap * lanes(rows)) - load(biases, own)) / load(scales, own)
        put(cells, at + gap, item(cells, at + gap) + total(shares * (load(anchors, own) + shift)))


@lean_kernel
def incomplete_rows(
    X: Any, weights: Any, given: Any, model: Any, cut: float, space: Any, out: Any
) -> None:
    """Fill `out`: (densities (n,), peaks, shares (n + GROUP, B L), completed, grams).

    `completed` (n, d) starts as X with zeros in its gaps, and gets the conditional means. `grams`
    (B, ., D, L) gets the weighted expected products of (u, 1). Either or both are empty. Shares
    below `cut` add to neither.

    For a mixture of these Gaussians alone, `peaks` is `shares` itself. Otherwise `densities` is
    empty, and the two are left as `_score` wrote them. The grams then follow what is `given`, if
    anything: shares and scales, (2, n, B L).
    """
    densities, peaks, shares, completed, grams = out
    rows, sums, first = space[6], space[7], np.intp(0)
    (n, d), step, blocks = X.shape, lanes(X), len(model[0])
    while first < n:
        size = _find_gaps(X, first, space, model[6].shape[1] == 0)
        for block in range(blocks):
            _score(X, first, size, model, space, block, (peaks, shares))
        for row in range(first, first + size if len(densities) else first):
            densities[row] = _normalise(shares, row)
        for block in range(blocks if len(completed) or len(grams) else 0):
            slot = np.intp(0)
            for row in range(first, first + size):
                place = (row * blocks + block) * step
                own, scales = load(shares, place), splat(X.dtype.type(1))
                if given.size:
                    own, scales = load(given, place), load(given, given.size // 2 + place)
                if not largest(own) > cut:
                    continue
                own = where_greater(own, cut, own, 0.0)
                _standardise(X, row, 1, model, rows, block, slot)
                _recall(model, space, block, row - first, slot)
                if len(completed):
                    _fill(model, space, block, row - first, own, completed, row * d)
                    continue
                _weigh(space, block, row - first, slot, d, own * item(weights, row), scales)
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
        first += size
