"""The loops of a gating network: dense layers, mixing with neighbours, and the best components.

`layers` has a row (depth, width, activation, offset) for each layer. From that offset, `weights`
holds its packed matrix, its bias, and the weights of the patch's log noise level.
"""

import numpy as np

from mixtura._kernels.jit import helper, kernel
from mixtura._kernels.vectors.elementary import exp, log
from mixtura._kernels.vectors.product import TILE, multiply, scratch
from mixtura._kernels.vectors.simd import (
    LANES,
    fma,
    largest,
    load,
    maximum,
    splat,
    store,
    where_greater,
)

#: A bare layer is linear, with no bias.
LINEAR, RELU, SQUARE, LOG1P, BARE = range(5)
#: The logit of a column that is only padding.
NEVER = -1e30
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


@helper
def _activate(
    values: np.ndarray,
    width: int,
    activation: int,
    weights: np.ndarray,
    bias: int,
    levels: np.ndarray,
) -> None:
    for j in range(0, width, LANES):
        constant, slope = load(weights, bias + j), load(weights, bias + width + j)
        for row in range(levels.size):
            value = load(values, row * width + j) + fma(slope, levels[row], constant)
            if activation == RELU:
                value = maximum(value, 0)
            elif activation == SQUARE:
                value = value * value
            elif activation == LOG1P:
                value = log(value + 1)
            store(values, row * width + j, value)


@helper
def _mix_neighbours(
    inputs: np.ndarray, first: int, rows: int, columns: int, taps: np.ndarray, out: np.ndarray
) -> None:
    """A 3x3 convolution of each feature over the grid of patches, with zeros beyond it."""
    count, width = inputs.shape
    for row in range(rows):
        patch = first + row
        column = patch % columns
        top, bottom = -1 if patch >= columns else 0, 2 if patch + columns < count else 1
        left, right = -1 if column > 0 else 0, 2 if column + 1 < columns else 1
        for j in range(0, width, 4 * LANES):
            s0 = s1 = s2 = s3 = splat(np.float32(0))
            for dy in range(top, bottom):
                for dx in range(left, right):
                    at, tap = (patch + dy * columns + dx) * width + j, (3 * dy + dx + 4) * width + j
                    s0 = fma(load(inputs, at), load(taps, tap), s0)
                    s1 = fma(load(inputs, at + LANES), load(taps, tap + LANES), s1)
                    s2 = fma(load(inputs, at + 2 * LANES), load(taps, tap + 2 * LANES), s2)
                    s3 = fma(load(inputs, at + 3 * LANES), load(taps, tap + 3 * LANES), s3)
            at = row * width + j
            store(out, at, s0)
            store(out, at + LANES, s1)
            store(out, at + 2 * LANES, s2)
            store(out, at + 3 * LANES, s3)


@helper
def _let_through(
    values: np.ndarray, first: int, rows: int, width: int, valves: np.ndarray, column: int
) -> None:
    """Scale each value by the sigmoid of its patch's `valves`, which start at `column`."""
    for row in range(rows):
        own = (first + row) * valves.shape[1] + column
        for j in range(0, width, LANES):
            divisor = exp(0 - maximum(load(valves, own + j), -30)) + 1
            store(values, row * width + j, load(values, row * width + j) / divisor)


@helper
def _take_best(
    logits: np.ndarray, start: int, count: int, components: np.ndarray, shares: np.ndarray
) -> None:
    """The largest of `count` logits from `start`, and their softmax. It overwrites them."""
    peak = mass = np.float32(0)
    for rank in range(components.size):
        best, where = splat(np.float32(NEVER)), splat(np.float32(0))
        for j in range(0, count, LANES):
            value = load(logits, start + j)
            where = where_greater(value, best, load(_LANE_NUMBERS, 0) + j, where)
            best = maximum(value, best)
        logit = largest(best)
        component = np.int64(largest(where_greater(logit, best, 0, where)))
        logits[start + component] = NEVER
        if rank == 0:
            peak = logit
        components[rank] = component
        shares[rank] = largest(exp(splat(logit - peak)))
        mass += shares[rank]
    for rank in range(components.size):
        shares[rank] /= mass


@kernel
def run_network(
    start: int,
    stop: int,
    inputs: np.ndarray,
    levels: np.ndarray,
    columns: int,
    valves: np.ndarray,
    first_valve: int,
    taps: np.ndarray,
    layers: np.ndarray,
    weights: np.ndarray,
    residual: np.ndarray,
    out: np.ndarray,
    components: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Apply the layers to patches `start` to `stop`, after any `taps` and any `valves`.

    The leading outputs, plus `residual` if there is one, fill `out`. The rest are logits, from
    which `components` and `shares` are filled.
    """
    width = widest = width_in = inputs.shape[1]
    for layer in range(len(layers)):
        widest = max(widest, layers[layer, 1])
    values, spare = scratch(TILE * widest), scratch(TILE * widest)
    kept = out.shape[1]
    for first in range(start, stop, TILE):
        rows = min(TILE, stop - first)
        if taps.size:
            _mix_neighbours(inputs, first, rows, columns, taps, values)
        else:
            for j in range(0, rows * inputs.shape[1], LANES):
                store(values, j, load(inputs, first * inputs.shape[1] + j))
        if valves.size:
            _let_through(values, first, rows, width_in, valves, first_valve)
        for layer in range(len(layers)):
            depth, width, offset = layers[layer, 0], layers[layer, 1], layers[layer, 3]
            multiply(values, rows, depth, weights, offset, width, spare)
            bias = offset + depth * width
            if layers[layer, 2] != BARE:
                _activate(
                    spare, width, layers[layer, 2], weights, bias, levels[first : first + rows]
                )
            values, spare = spare, values
        for row in range(rows):
            patch = first + row
            for j in range(0, kept, LANES):
                value = load(values, row * width + j)
                if residual.size:
                    value += load(residual, patch * kept + j)
                store(out, patch * kept + j, value)
            if components.size:
                _take_best(
                    values, row * width + kept, width - kept, components[patch], shares[patch]
                )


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
def add_change(
    start: int, stop: int, before: np.ndarray, after: np.ndarray, fine: np.ndarray
) -> None:
    """Add to rows `start` to `stop` of `fine` how their cells of the halved grid have changed."""
    _, columns, width = fine.shape
    for i in range(start, stop):
        for j in range(columns):
            cell, own = (i // 2 * before.shape[1] + j // 2) * width, (i * columns + j) * width
            for at in range(0, width, LANES):
                change = load(after, cell + at) - load(before, cell + at)
                store(fine, own + at, load(fine, own + at) + change)
