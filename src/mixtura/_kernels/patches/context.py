"""From a context gate's features to the next estimate, a band of the grid at a time.

Each row of the grid adds its patches' weighted changes into a strip of its own, (channels + 1,
SIDE, width), whose last plane holds the weights. So no sum depends on the bands.
"""

import numpy as np

from mixtura._kernels.jit import helper, kernel
from mixtura._kernels.patches.grid import AREA, SIDE, Layout, add_line, cut
from mixtura._kernels.patches.neighbours import mix_neighbours
from mixtura._kernels.patches.network import Packed, forward, take_best, tile_memory
from mixtura._kernels.patches.wiener import copy_row
from mixtura._kernels.vectors.elementary import rough_exp
from mixtura._kernels.vectors.product import TILE, multiply, scratch
from mixtura._kernels.vectors.simd import LANES, Vector, load, store

#: How many numbers a context gate has for adjusting a patch's spectrum.
CODE_SIZE = 16
#: Keeps every pixel's total weight away from zero.
MIN_WEIGHT = 1e-3

#: (filters, taps, means): packed, (9, signed), and packed. They are empty if none is predicted.
Prediction = tuple[np.ndarray, np.ndarray, np.ndarray]


@helper
def _sigmoid(logits: Vector) -> Vector:
    return 1 / (rough_exp(0 - logits) + 1)


@kernel
def gate_band(
    start: int,
    stop: int,
    planes: np.ndarray,
    grid: Layout,
    levels: np.ndarray,
    features: np.ndarray,
    head: Packed,
    components: int,
    prediction: Prediction,
    work: np.ndarray,
    centred: np.ndarray,
    windows: np.ndarray,
    chosen: np.ndarray,
    shares: np.ndarray,
    codes: np.ndarray,
) -> None:
    """The gate's answer for rows `start` to `stop` of the mixed features, a row for each patch.

    `centred` is the patch less its predicted mean, and `windows` are its pixels' weights. `work`
    has room for the signed filters' responses in the band, the rows beside it and one more tile.
    """
    rows, columns, width = features.shape
    filters, taps, means = prediction
    (count, size), signed, outer = centred.shape, taps.shape[1], head[0][-1, 1]
    top, bottom = max(start - 1, 0), min(stop + 1, rows)
    around, skipped = (bottom - top) * columns, (start - top) * columns
    tile, mixed = scratch(TILE * size), scratch(TILE * signed)
    for first in range(0, around, TILE):
        last = min(first + TILE, around)
        cut(top * columns + first, top * columns + last, planes, grid, tile)
        for row in range(max(first, skipped), min(last, skipped + count)):
            copy_row(tile, row - first, centred, row - skipped, size)
        multiply(tile, last - first, size, filters, 0, signed, work[first * signed :])
    one, other, outputs = tile_memory(head)
    for first in range(0, count, TILE):
        last, patch = min(first + TILE, count), start * columns + first
        for row in range(last - first):
            copy_row(features, patch + row, other, row, width)
        # A row of outputs is the code, the valves, the pixels' weights and the logits.
        forward(other, levels[patch : patch + last - first], head, one, other)
        mix_neighbours(work, around, columns, skipped + first, skipped + last, taps, mixed)
        for row in range(last - first):
            at = row * outer + CODE_SIZE
            for j in range(0, CODE_SIZE, LANES):
                store(codes, (first + row) * CODE_SIZE + j, load(outputs, row * outer + j))
            for j in range(0, signed, LANES):
                valve = _sigmoid(load(outputs, at + j))
                store(mixed, row * signed + j, load(mixed, row * signed + j) * valve)
            for j in range(0, AREA, LANES):
                weight = _sigmoid(load(outputs, at + signed + j)) + MIN_WEIGHT
                store(windows, (first + row) * AREA + j, weight)
        kept = CODE_SIZE + signed + AREA
        take_best(outputs, outer, components, kept, chosen[first:last], shares[first:last])
        multiply(mixed, last - first, signed, means, 0, size, tile)
        for j in range(0, (last - first) * size, LANES):
            store(centred, first * size + j, load(centred, first * size + j) - load(tile, j))


@kernel
def fill_strips(
    start: int,
    stop: int,
    grid: Layout,
    centred: np.ndarray,
    filtered: np.ndarray,
    windows: np.ndarray,
    strips: np.ndarray,
) -> None:
    """Fill rows `start` to `stop` of `strips` with what the filters changed in the band."""
    _, lefts, sigmas, _ = grid
    _, planes, _, width = strips.shape
    _, blended, size = filtered.shape
    patch = scratch(planes * AREA)
    for i in range(start, stop):
        strip = strips[i]
        strip.fill(0)
        # Neighbours overlap, and a load that straddles a recent store is slow.
        for phase in range(2):
            for j in range(phase, lefts.size, 2):
                own, sigma = (i - start) * lefts.size + j, sigmas[i * lefts.size + j]
                for at in range(0, AREA, LANES):
                    weight = load(windows, own * AREA + at)
                    store(patch, size + at, weight)
                    for place in range(at, size, AREA):
                        change = 0 - load(centred, own * size + place)
                        for rank in range(own * blended, (own + 1) * blended):
                            change += load(filtered, rank * size + place)
                        store(patch, place, change * (weight * sigma))
                for c in range(planes):
                    for y in range(c * SIDE, c * SIDE + SIDE):
                        add_line(strip, y * width + lefts[j], patch, y * SIDE)


@kernel
def merge_strips(
    start: int,
    stop: int,
    strips: np.ndarray,
    tops: np.ndarray,
    planes: np.ndarray,
    observed: np.ndarray,
    blend: np.float32,
    out: np.ndarray,
) -> None:
    """Fill pixel rows `start` to `stop`: `planes` and the mean change, moved towards `observed`."""
    channels, _, width = out.shape
    weights, sums = scratch(width), scratch(width)
    first = last = 0
    for y in range(start, stop):
        while tops[first] + SIDE <= y:
            first += 1
        while last < tops.size and tops[last] <= y:
            last += 1
        for c in range(channels, -1, -1):
            totals = sums if c < channels else weights
            for x in range(width):
                totals[x] = 0
            for i in range(first, last):
                part = strips[i, c, y - tops[i]]
                for x in range(width):
                    totals[x] += part[x]
            if c < channels:
                line, before, seen = out[c, y], planes[c, y], observed[c, y]
                for x in range(width):
                    average = before[x] + sums[x] / weights[x]
                    line[x] = average + blend * (seen[x] - average)
