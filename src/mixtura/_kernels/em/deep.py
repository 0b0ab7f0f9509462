"""The loops of a deep mixture: a matrix for each row, and scans of the first layer."""

from typing import Any

import numpy as np

from mixtura._kernels.jit import helper, kernel
from mixtura._kernels.vectors.elementary import exp
from mixtura._kernels.vectors.simd import (
    fma,
    lanes,
    largest,
    load,
    maximum,
    splat,
    store,
    where_greater,
)

#: The outputs of a triangular factor that `scan_nodes` takes at a time. Their sums and
#: operands just fit in sixteen registers.
BLOCK = 6
#: The score of a path that is out of the running.
LOWEST = -3e38
# Tiles that `nearest_nodes` scores for each reading of a factor, since the factors outgrow L2.
_TILES = 4


@kernel
def apply_nodes(rows: np.ndarray, nodes: np.ndarray, matrices: np.ndarray, out: np.ndarray) -> None:
    """``out[i] = rows[i, :size] @ matrices[nodes[i]]``.

    `rows` and `out` are (n, width) and `matrices` is (N, size, width); width is whole vectors.
    """
    count, size, width = matrices.shape
    ends = np.zeros(count + 1, np.intp)
    for node in nodes:
        ends[node + 1] += 1
    for node in range(count):
        ends[node + 1] += ends[node]
    order = np.empty(len(nodes), np.uintp)
    for row in range(len(nodes)):
        order[ends[nodes[row]]] = row
        ends[nodes[row]] += 1

    zero = splat(rows.dtype.type(0))
    for node in range(count):
        last = ends[node] - 1
        for i in range(ends[node - 1] if node else 0, last + 1, 8):
            # A short group repeats its last row.
            r0, r1 = order[i], order[min(i + 1, last)]
            r2, r3 = order[min(i + 2, last)], order[min(i + 3, last)]
            r4, r5 = order[min(i + 4, last)], order[min(i + 5, last)]
            r6, r7 = order[min(i + 6, last)], order[min(i + 7, last)]
            for column in range(0, width, lanes(rows)):
                a0 = a1 = a2 = a3 = a4 = a5 = a6 = a7 = zero
                for k in range(size):
                    line = load(matrices, (node * size + k) * width + column)
                    a0, a1 = fma(line, rows[r0, k], a0), fma(line, rows[r1, k], a1)
                    a2, a3 = fma(line, rows[r2, k], a2), fma(line, rows[r3, k], a3)
                    a4, a5 = fma(line, rows[r4, k], a4), fma(line, rows[r5, k], a5)
                    a6, a7 = fma(line, rows[r6, k], a6), fma(line, rows[r7, k], a7)
                for r, a in ((r0, a0), (r1, a1), (r2, a2), (r3, a3)):
                    store(out, np.intp(r) * width + column, a)
                for r, a in ((r4, a4), (r5, a5), (r6, a6), (r7, a7)):
                    store(out, np.intp(r) * width + column, a)


@helper
def _add(pair: Any, factor: Any, left: Any, right: Any) -> Any:
    return fma(left, factor, pair[0]), fma(right, factor, pair[1])


@helper
def _less_squares(tile: np.ndarray, block: np.ndarray, depth: int, left: Any, right: Any) -> Any:
    """Subtract the squares of `BLOCK` outputs from the scores of a tile, two vectors of rows."""
    zero = splat(tile.dtype.type(0))
    a0 = a1 = a2 = a3 = a4 = a5 = (zero, zero)
    for k in range(depth):
        x, y = load(tile, 2 * k * lanes(tile)), load(tile, (2 * k + 1) * lanes(tile))
        a0, a1 = _add(a0, block[k, 0], x, y), _add(a1, block[k, 1], x, y)
        a2, a3 = _add(a2, block[k, 2], x, y), _add(a3, block[k, 3], x, y)
        a4, a5 = _add(a4, block[k, 4], x, y), _add(a5, block[k, 5], x, y)
    for a, b in ((a0, a1), (a2, a3), (a4, a5)):
        left -= fma(a[0], a[0], b[0] * b[0])
        right -= fma(a[1], a[1], b[1] * b[1])
    return left, right


@kernel
def scan_nodes(
    rows: np.ndarray,
    factors: np.ndarray,
    bias: np.ndarray,
    floor: np.ndarray,
    margin: float,
    uniforms: np.ndarray,
    out: np.ndarray,
) -> None:
    """Reduce ``bias[i, node] - |factor[node] (1, rows[i])|^2`` over the nodes.

    A score only falls as its squares are taken off, so a node is dropped as soon as it is
    `margin` below the best score so far, which starts at `floor`, in a whole tile of rows.

    `factors` is (N, blocks, 1 + d, BLOCK), lower triangular with the offsets first. `bias` is
    (n, N) or (1, N). `out` is (4, n), n rounded up to two vectors, and receives the top score,
    the sum of exp(score - top), the top node, and the node that `uniforms` draws.
    """
    count, blocks, size, _ = factors.shape
    real, half = rows.dtype.type, lanes(rows)
    tile = np.ones((size, 2 * half), rows.dtype)
    scores = np.empty((count, 2 * half), rows.dtype)
    limits = np.empty(2 * half, rows.dtype)
    draws = np.empty(2 * half, rows.dtype)
    kept = np.empty(count, np.intp)
    shared = len(bias) == 1

    for start in range(0, len(rows), 2 * half):
        for lane in range(2 * half):
            row = min(start + lane, len(rows) - 1)
            limits[lane], draws[lane] = floor[row] - margin, uniforms[row]
            for k in range(size - 1):
                tile[k + 1, lane] = rows[row, k]
            if not shared:
                for node in range(count):
                    scores[node, lane] = bias[row, node]

        left_limit, right_limit = load(limits, 0), load(limits, half)
        survivors = 0
        for node in range(count):
            if shared:
                left = right = splat(bias[0, node])
            else:
                left, right = load(scores, 2 * node * half), load(scores, (2 * node + 1) * half)
            block = 0
            while largest(maximum(left - left_limit, right - right_limit)) >= 0:
                if block == blocks:
                    store(scores, 2 * survivors * half, left)
                    store(scores, (2 * survivors + 1) * half, right)
                    left_limit = maximum(left - margin, left_limit)
                    right_limit = maximum(right - margin, right_limit)
                    kept[survivors] = node
                    survivors += 1
                    break
                depth = min(size, BLOCK * (block + 1) + 1)
                left, right = _less_squares(tile, factors[node, block], depth, left, right)
                block += 1

        for side in (0, half):
            top = splat(real(LOWEST))
            total = best = drawn = splat(real(0))
            for i in range(survivors):
                score = load(scores, 2 * i * half + side)
                best = where_greater(score, top, real(kept[i]), best)
                top = maximum(score, top)
            for i in range(survivors):
                share = exp(load(scores, 2 * i * half + side) - top)
                store(scores, 2 * i * half + side, total)
                total += share
            target = total * load(draws, side)
            for i in range(survivors):
                before = load(scores, 2 * i * half + side)
                drawn = where_greater(before, target, drawn, real(kept[i]))
            for line, vector in enumerate((top, total, best, drawn)):
                store(out, line * out.shape[1] + start + side, vector)


@kernel
def nearest_nodes(
    rows: np.ndarray, factors: np.ndarray, costs: np.ndarray, offset: float, out: np.ndarray
) -> None:
    """Each row's nodes of least ``costs[node] * (offset + |factor[node] (1, row)|^2)``, in order.

    `factors` is as for `scan_nodes`, and `out` is (n, C).
    """
    count, blocks, size, _ = factors.shape
    real, half, last = rows.dtype.type, lanes(rows), out.shape[1] - 1
    tiles = np.ones((_TILES, size, 2 * half), rows.dtype)
    keys = np.empty((count, _TILES * 2 * half), rows.dtype)
    least = np.empty(last + 1, rows.dtype)

    for start in range(0, len(rows), _TILES * 2 * half):
        held = min(_TILES * 2 * half, len(rows) - start)
        for i in range(held):
            for k in range(size - 1):
                tiles[i // (2 * half), k + 1, i % (2 * half)] = rows[start + i, k]
        for node in range(count):
            for at in range(0, held, 2 * half):
                tile = tiles[at // (2 * half)]
                left = right = splat(real(-offset))
                for block in range(blocks):
                    depth = min(size, BLOCK * (block + 1) + 1)
                    left, right = _less_squares(tile, factors[node, block], depth, left, right)
                store(keys, node * keys.shape[1] + at, left * splat(-costs[node]))
                store(keys, node * keys.shape[1] + at + half, right * splat(-costs[node]))
        for i in range(held):
            chosen = out[start + i]
            for node in range(count):
                key, place = keys[node, i], min(node, last)
                if node > last and not key < least[last]:
                    continue
                while place and key < least[place - 1]:
                    least[place], chosen[place] = least[place - 1], chosen[place - 1]
                    place -= 1
                least[place], chosen[place] = key, node


@kernel
def scan_shortlists(
    tiles: np.ndarray,
    factors: np.ndarray,
    bias: np.ndarray,
    shortlists: np.ndarray,
    margin: float,
    out: np.ndarray,
) -> None:
    """Score each row's own few nodes, with the row pulled through every data side.

    `tiles` is (n, T, 1 + d, two vectors), with a data side in each lane. `bias` is (N, T, two
    vectors) and `out` is (n, C, T, two vectors). Tiles `margin` below the best may get `LOWEST`.
    """
    _, blocks, size, _ = factors.shape
    real, half, count = tiles.dtype.type, lanes(tiles), tiles.shape[1]
    at = 0
    for row in range(len(tiles)):
        limit = real(LOWEST)
        for node in shortlists[row]:
            for t in range(count):
                first = (node * count + t) * 2 * half
                left, right = load(bias, first), load(bias, first + half)
                tile = tiles[row, t]
                for block in range(blocks):
                    depth = min(size, BLOCK * (block + 1) + 1)
                    left, right = _less_squares(tile, factors[node, block], depth, left, right)
                    if largest(maximum(left, right)) < limit:
                        left = right = splat(real(LOWEST))
                        break
                limit = max(limit, real(largest(maximum(left, right)) - margin))
                store(out, at, left)
                store(out, at + half, right)
                at += 2 * half
