"""The loops of a gating network: dense layers, and the best components.

A network is (layers, weights). `layers` has a row (depth, width, activation, offset) for each
layer. From that offset, `weights` holds its bias, the weights of the patch's log noise level,
and its packed matrix.
"""

import numpy as np

from mixtura._kernels.jit import helper, kernel, lean_kernel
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

Packed = tuple[np.ndarray, np.ndarray]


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
def tile_memory(network: Packed) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two tiles for `forward`, and the one that it ends in. The second may hold the inputs."""
    layers = network[0]
    widest = layers[0, 0]
    for layer in range(len(layers)):
        widest = max(widest, layers[layer, 1])
    one, other = scratch(TILE * widest), scratch(TILE * widest)
    return one, other, one if len(layers) % 2 else other


@lean_kernel
def forward(
    values: np.ndarray, levels: np.ndarray, network: Packed, one: np.ndarray, other: np.ndarray
) -> None:
    """Run a tile, with a row for each of `levels`. The layers fill `one` and `other` in turn."""
    layers, weights = network
    for layer in range(len(layers)):
        depth, width, offset = layers[layer, 0], layers[layer, 1], layers[layer, 3]
        multiply(values, levels.size, depth, weights, offset + 2 * width, width, one)
        if layers[layer, 2] != BARE:
            _activate(one, width, layers[layer, 2], weights, offset, levels)
        values, one, other = one, other, one


@helper
def take_best(
    outputs: np.ndarray, width: int, count: int, first: int, chosen: np.ndarray, shares: np.ndarray
) -> None:
    """Each row's largest logits, and their softmax. They start at column `first`, and are spoilt.

    Padding follows the `count` logits. Weights that overflow could rank it first.
    """
    rows, blended = chosen.shape
    # The rows are innermost, since each step of one row waits for the last.
    for rank in range(blended):
        for row in range(rows):
            start = row * width + first
            best, where = splat(np.float32(NEVER)), splat(np.float32(0))
            for j in range(0, count, LANES):
                value = load(outputs, start + j)
                where = where_greater(value, best, load(_LANE_NUMBERS, 0) + j, where)
                best = maximum(value, best)
            shares[row, rank] = logit = largest(best)
            component = min(int(largest(where_greater(logit, best, 0, where))), count - 1)
            outputs[np.uint64(start + component)], chosen[row, rank] = NEVER, component
    for row in range(rows):
        peak, mass = shares[row, 0], np.float32(1)
        for rank in range(1, blended):
            shares[row, rank] = share = largest(exp(splat(shares[row, rank] - peak)))
            mass += share
        shares[row, 0] = 1
        for rank in range(blended):
            shares[row, rank] /= mass


@kernel
def run_network(
    start: int,
    stop: int,
    inputs: np.ndarray,
    levels: np.ndarray,
    network: Packed,
    logits: int,
    out: np.ndarray,
    components: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Apply the layers to patches `start` to `stop`.

    The leading outputs fill `out`. The `logits` that follow them fill `components` and `shares`.
    """
    one, other, outputs = tile_memory(network)
    depth, width, kept = inputs.shape[1], network[0][-1, 1], out.shape[1]
    for first in range(start, stop, TILE):
        last = min(first + TILE, stop)
        for j in range(0, (last - first) * depth, LANES):
            store(other, j, load(inputs, first * depth + j))
        forward(other, levels[first:last], network, one, other)
        for row in range(last - first):
            for j in range(0, kept, LANES):
                store(out, (first + row) * kept + j, load(outputs, row * width + j))
        if logits:
            take_best(outputs, width, logits, kept, components[first:last], shares[first:last])
