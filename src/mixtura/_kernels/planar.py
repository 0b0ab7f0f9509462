"""Filters on float32 planes (count, height, width). Beyond its edges, a plane is mirrored."""

import numpy as np

from mixtura._kernels.jit import helper, kernel


@helper
def _mirrored(index: int, length: int) -> int:
    if 0 <= index < length:
        return index
    index %= 2 * length
    return min(index, 2 * length - 1 - index)


@kernel
def filter_rows(
    start: int,
    stop: int,
    planes: np.ndarray,
    taps: np.ndarray,
    step: int,
    lead: int,
    out: np.ndarray,
) -> None:
    """out[p, y, x] = sum_ij taps[i] taps[j] planes[p, step y + i - lead, step x + j - lead].

    Only rows `start` to `stop` of each plane of `out` are filled.
    """
    count, height, width = planes.shape
    sums = np.empty(step * (out.shape[2] - 1) + 1, np.float32)
    line = np.empty(max(len(sums) + len(taps), lead + width), np.float32)
    inner = line[lead : lead + width]
    for p in range(count):
        for y in range(start, stop):
            inner[:] = 0
            for i, tap in enumerate(taps):
                source = planes[p, _mirrored(step * y + i - lead, height)]
                for x in range(width):
                    inner[x] += tap * source[x]
            for x in range(lead):
                line[x] = inner[_mirrored(x - lead, width)]
            for x in range(lead + width, len(line)):
                line[x] = inner[_mirrored(x - lead, width)]
            # Every column is summed, since that is quicker in vectors than every other one alone.
            sums[:] = 0
            for j, tap in enumerate(taps):
                shifted = line[j:]
                for x in range(len(sums)):
                    sums[x] += tap * shifted[x]
            target = out[p, y]
            for x in range(len(target)):
                target[x] = sums[np.uint64(step * x)]


@kernel
def compare_rows(
    start: int, stop: int, frames: np.ndarray, pairs: np.ndarray, side: int, out: np.ndarray
) -> None:
    """out[n] = the mean squared difference of the two frames ``pairs[n]``, in squares of `side`.

    `frames` is (count, channels, height, width). Only rows `start` to `stop` of squares are filled.
    """
    _, channels, height, width = frames.shape
    line = np.empty(out.shape[2] * side, np.float32)
    for row in range(start, stop):
        for n in range(len(pairs)):
            line[:] = 0
            for y in range(row * side, (row + 1) * side):
                for c in range(channels):
                    one = frames[pairs[n, 0], c, _mirrored(y, height)]
                    other = frames[pairs[n, 1], c, _mirrored(y, height)]
                    for x in range(width):
                        line[x] += (one[x] - other[x]) * (one[x] - other[x])
            for x in range(width, len(line)):
                line[x] = line[_mirrored(x, width)]
            for column in range(out.shape[2]):
                total = np.float32(0)
                for x in range(side):
                    total += line[np.uint64(column * side + x)]
                out[n, row, column] = total / np.float32(channels * side * side)


@kernel
def add_differences(
    start: int,
    stop: int,
    planes: np.ndarray,
    base: np.ndarray,
    weights: np.ndarray,
    side: int,
    total: np.ndarray,
) -> None:
    """Add ``planes - base`` to `total`, in rows `start` to `stop` of squares with these weights."""
    count, height, width = planes.shape
    line = np.empty(weights.shape[1] * side, np.float32)
    for row in range(start, stop):
        for column in range(weights.shape[1]):
            line[column * side : (column + 1) * side] = weights[row, column]
        for p in range(count):
            for y in range(row * side, min((row + 1) * side, height)):
                one, other, target = planes[p, y], base[p, y], total[p, y]
                for x in range(width):
                    target[x] += line[x] * (one[x] - other[x])
