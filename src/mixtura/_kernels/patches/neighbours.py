"""A context gate's features, and their mixing with the neighbours' on ever coarser grids.

Features are (rows, columns, width). Kernels take a band of rows through every layer while it is in
the cache, and work out again what they need of the rows beside it. No result depends on the bands.
"""

import numpy as np

from mixtura._kernels.jit import helper, kernel, lean_kernel
from mixtura._kernels.patches.grid import Layout, cut
from mixtura._kernels.patches.network import Packed, forward, tile_memory
from mixtura._kernels.vectors.product import TILE
from mixtura._kernels.vectors.simd import LANES, Vector, fma, load, splat, store

#: (taps, layers, weights) of one grid's blocks. The first and the last have a row for each block.
Blocks = tuple[np.ndarray, np.ndarray, np.ndarray]
Column = tuple[Vector, Vector, Vector]


@helper
def _column(taps: np.ndarray, at: int, up: int, down: int) -> Column:
    step = 3 * taps.shape[1]
    top, bottom = load(taps, at) * (up > 0), load(taps, at + 2 * step) * (down > 0)
    return top, load(taps, at + step), bottom


@helper
def _weighed(values: Column, taps: Column, onto: Vector) -> Vector:
    return fma(values[2], taps[2], fma(values[1], taps[1], fma(values[0], taps[0], onto)))


@lean_kernel
def mix_neighbours(
    inputs: np.ndarray,
    count: int,
    columns: int,
    first: int,
    last: int,
    taps: np.ndarray,
    out: np.ndarray,
) -> None:
    """A 3x3 convolution of each feature over a grid of `count` patches, with zeros beyond it."""
    width = taps.shape[1]
    zero, patch = splat(np.float32(0)), first
    while patch < last:
        line = patch // columns * columns
        end = min(last, line + columns)
        # A row that is missing is read as this one, with taps of zero.
        up, down = width * columns * (line > 0), width * columns * (line + columns < count)
        for j in range(0, width, LANES):
            left, middle = _column(taps, j, up, down), _column(taps, width + j, up, down)
            right = _column(taps, 2 * width + j, up, down)
            # Each column is loaded once. It finishes one sum, adds to the next and starts a third.
            begun = almost = zero
            for x in range(max(patch - 1, line), min(end + 1, line + columns)):
                at = x * width + j
                column = load(inputs, at - up), load(inputs, at), load(inputs, at + down)
                if x > patch:
                    store(out, (x - 1 - first) * width + j, _weighed(column, right, almost))
                almost, begun = _weighed(column, middle, begun), _weighed(column, left, zero)
            if end == line + columns:
                store(out, (end - 1 - first) * width + j, almost)
        patch = end


@kernel
def halve_grid(start: int, stop: int, fine: np.ndarray, out: np.ndarray) -> None:
    """Fill rows `start` to `stop` of `out` with the means of 2x2 cells of the grid `fine`."""
    rows, columns, width = fine.shape
    for i in range(start, stop):
        upper, lower = 2 * i * columns, min(2 * i + 1, rows - 1) * columns
        for j in range(out.shape[1]):
            left, right = 2 * j, min(2 * j + 1, columns - 1)
            for at in range(0, width, LANES):
                top = load(fine, (upper + left) * width + at)
                top += load(fine, (upper + right) * width + at)
                bottom = load(fine, (lower + left) * width + at)
                bottom += load(fine, (lower + right) * width + at)
                store(out, (i * out.shape[1] + j) * width + at, (top + bottom) * 0.25)


@kernel
def embed_patches(
    start: int,
    stop: int,
    planes: np.ndarray,
    grid: Layout,
    levels: np.ndarray,
    network: Packed,
    remembers: bool,
    features: np.ndarray,
    halved: np.ndarray,
) -> None:
    """Fill pairs of rows of `features`, or add to them if it `remembers`. Halve them too."""
    rows, columns, width = features.shape
    one, other, outputs = tile_memory(network)
    end = min(2 * stop, rows) * columns
    for first in range(2 * start * columns, end, TILE):
        last = min(first + TILE, end)
        cut(first, last, planes, grid, other)
        forward(other, levels[first:last], network, one, other)
        for j in range(0, (last - first) * width, LANES):
            value = load(outputs, j)
            if remembers:
                value += load(features, first * width + j)
            store(features, first * width + j, value)
        done = stop if last == end else last // (2 * columns)
        halve_grid(first // (2 * columns), done, features, halved)


@kernel
def mix_band(
    start: int,
    stop: int,
    features: np.ndarray,
    coarser: np.ndarray,
    blocks: Blocks,
    work: np.ndarray,
    as_change: bool,
    out: np.ndarray,
) -> None:
    """Fill rows `start` to `stop` with the features after a `coarser` grid's change and the blocks.

    `work` has room for the band, and the rows around it, twice.
    """
    rows, columns, width = features.shape
    taps, layers, weights = blocks
    top, bottom = max(start - len(taps), 0), min(stop + len(taps), rows)
    count = (bottom - top) * columns
    before, after, origin = work, work[count * width :], top * columns * width
    for i in range(top, bottom):
        for j in range(columns):
            cell, own = (i // 2 * coarser.shape[1] + j // 2) * width, (i * columns + j) * width
            for at in range(0, width, LANES):
                value = load(features, own + at)
                if coarser.size:
                    value += load(coarser, cell + at)
                store(before, own - origin + at, value)
    one, other, outputs = tile_memory((layers, weights[0]))
    levels = np.zeros(TILE, np.float32)  # No block weighs them.
    for block in range(len(taps)):
        reach = len(taps) - 1 - block
        end = (min(stop + reach, rows) - top) * columns
        for first in range((max(start - reach, 0) - top) * columns, end, TILE):
            last = min(first + TILE, end)
            mix_neighbours(before, count, columns, first, last, taps[block], other)
            forward(other, levels[: last - first], (layers, weights[block]), one, other)
            for j in range(first * width, last * width, LANES):
                value = load(before, j) + load(outputs, j - first * width)
                if reach:
                    store(after, j, value)
                else:
                    store(
                        out, origin + j, value - load(features, origin + j) if as_change else value
                    )
        before, after = after, before
