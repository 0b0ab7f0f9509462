"""Between planes (channels, height, width) and their quarter, which the coarse pass works on."""

import numpy as np

from mixtura._kernels.jit import kernel
from mixtura._kernels.vectors.product import scratch

#: Each pixel of the reduced planes stands for a square of this side.
REDUCTION = 4


@kernel
def reduce_planes(start: int, stop: int, planes: np.ndarray, out: np.ndarray) -> None:
    """Fill rows `start` to `stop` of `out` with the squares' means. The last may be cut short."""
    channels, height, width = planes.shape
    sums = scratch(REDUCTION * out.shape[2])
    for c in range(channels):
        for i in range(start, stop):
            top, bottom = REDUCTION * i, min(REDUCTION * (i + 1), height)
            for x in range(sums.size):
                sums[x] = 0
            for y in range(top, bottom):
                line = planes[c, y]
                for x in range(width):
                    sums[x] += line[x]
            for j in range(out.shape[2]):
                mass = np.float32(0)
                for x in range(REDUCTION):
                    mass += sums[np.uint64(REDUCTION * j + x)]
                area = (bottom - top) * min(REDUCTION, width - REDUCTION * j)
                out[c, i, j] = mass / np.float32(area)


@kernel
def add_enlarged(start: int, stop: int, small: np.ndarray, planes: np.ndarray) -> None:
    """Add the bilinear enlargement of `small` to rows `start` to `stop` of `planes`."""
    channels, rows, columns = small.shape
    half = REDUCTION // 2
    # The row between two of `small`, with its ends repeated, and that row enlarged.
    between, enlarged = scratch(columns + 2), scratch(REDUCTION * (columns + 1))
    shifted = enlarged[half:]
    for c in range(channels):
        for y in range(start, stop):
            above, place = divmod(y - half, REDUCTION)
            upper, lower = small[c, max(above, 0)], small[c, min(above + 1, rows - 1)]
            share = np.float32((place + 0.5) / REDUCTION)
            for j in range(columns):
                between[j + 1] = upper[j] + share * (lower[j] - upper[j])
            between[0], between[columns + 1] = between[1], between[columns]
            for j in range(columns + 1):
                left, rise = between[j], between[j + 1] - between[j]
                for x in range(REDUCTION):
                    enlarged[REDUCTION * j + x] = left + np.float32((x + 0.5) / REDUCTION) * rise
            line = planes[c, y]
            for x in range(line.size):
                line[x] += shifted[x]
