"""Cutting patches out of planes (channels, height, width), and averaging them back in.

Patch (i, j) has its corner at (tops[i], lefts[j]), and is a row of (channel, y, x) values.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mixtura._kernels.jit import helper, kernel
from mixtura._kernels.vectors.product import scratch
from mixtura._kernels.vectors.simd import LANES, broadcast, fma, load, splat, store

SIDE = 8
AREA = SIDE * SIDE

#: (tops, lefts, sigmas, bases): where the patches lie, and what puts them in units of their noise.
Layout = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def _lines(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Emit pointers to two lines of SIDE pixels, whose loops LLVM would not vectorise."""
    line = ir.VectorType(ir.FloatType(), SIDE).as_pointer()
    arrays = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 2))
    return [
        builder.bitcast(builder.gep(array.data, [offset]), line)
        for array, offset in zip(arrays, (args[1], args[3]), strict=True)
    ]


@intrinsic
def add_line(_: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
    """target[to : to + SIDE] += source[start : start + SIDE]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        into, extra = _lines(context, builder, signature, args)
        total = builder.fadd(builder.load(into, align=1), builder.load(extra, align=1))
        builder.store(total, into, align=1)

    return types.none(target, types.intp, source, types.intp), emit


@intrinsic
def _scale_line(
    _: Any, target: Any, to: Any, source: Any, start: Any, base: Any, scale: Any
) -> Any:
    """target[to : to + SIDE] = (source[start : start + SIDE] - base) * scale."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        into, pixels = _lines(context, builder, signature, args)
        bases, scales = (broadcast(builder, value, SIDE) for value in args[4:])
        scaled = builder.fmul(builder.fsub(builder.load(pixels, align=1), bases), scales)
        builder.store(scaled, into, align=1)

    return types.none(target, types.intp, source, types.intp, types.float32, types.float32), emit


@kernel
def patch_means(
    start: int, stop: int, planes: np.ndarray, tops: np.ndarray, lefts: np.ndarray, out: np.ndarray
) -> None:
    """Fill grid rows `start` to `stop` of `out` (rows, columns, channels)."""
    channels, _, width = planes.shape
    sums = scratch(width)
    for i in range(start, stop):
        for c in range(channels):
            for x in range(width):
                sums[x] = 0
            for y in range(tops[i], tops[i] + SIDE):
                line = planes[c, y]
                for x in range(width):
                    sums[x] += line[x]
            for j in range(lefts.size):
                mass = np.float32(0)
                for x in range(SIDE):
                    mass += sums[np.uint64(lefts[j] + x)]
                out[i, j, c] = mass / np.float32(AREA)


@kernel
def patch_bases(means: np.ndarray, reach: int, out: np.ndarray) -> None:
    """Average 3x3 `means` (rows, columns, channels), `reach` grid steps apart."""
    rows, columns, channels = means.shape
    size, step = columns * channels, reach * channels
    lines, bases = means.reshape(rows, size), out.reshape(rows, size)
    sums = scratch(size + 2 * step)
    inner, later = sums[step:], sums[2 * step :]
    for i in range(rows):
        up, own, down = lines[max(i - reach, 0)], lines[i], lines[min(i + reach, rows - 1)]
        for x in range(size):
            inner[x] = up[x] + own[x] + down[x]
        for x in range(step):
            sums[x], inner[size + x] = inner[x % channels], inner[size - channels + x % channels]
        for x in range(size):
            bases[i, x] = (sums[x] + inner[x] + later[x]) / np.float32(9)


@helper
def cut(start: int, stop: int, planes: np.ndarray, grid: Layout, out: np.ndarray) -> None:
    """Write (patch - base) / sigma, for patches `start` to `stop`, from the start of `out`."""
    tops, lefts, sigmas, bases = grid
    channels, height, width = planes.shape
    i, j = divmod(start, lefts.size)
    for patch in range(start, stop):
        scale = np.float32(1) / sigmas[patch]
        for c in range(channels):
            source, base = (c * height + tops[i]) * width + lefts[j], bases[patch, c]
            target = ((patch - start) * channels + c) * AREA
            for y in range(SIDE):
                _scale_line(out, target + y * SIDE, planes, source + y * width, base, scale)
        i, j = (i, j + 1) if j + 1 < lefts.size else (i + 1, 0)


@kernel
def cut_patches(start: int, stop: int, planes: np.ndarray, grid: Layout, out: np.ndarray) -> None:
    """Fill rows `start` to `stop` of `out`."""
    cut(start, stop, planes, grid, out[start:])


@kernel
def average_patches(
    start: int,
    stop: int,
    filtered: np.ndarray,
    grid: Layout,
    observed: np.ndarray,
    blend: np.float32,
    out: np.ndarray,
) -> None:
    """Fill pixel rows `start` to `stop` with the patches' average, moved towards `observed`."""
    tops, lefts, sigmas, bases = grid
    channels, _, width = out.shape
    blended, plane = filtered.shape[1], (stop - start) * width
    sums, patch = scratch(channels * plane), scratch(AREA)
    down, across = scratch(stop - start), scratch(width)  # The patches over each row and column.
    for left in lefts:
        for x in range(left, left + SIDE):
            across[x] += 1
    for i in range(tops.size):
        first, last = max(start - tops[i], 0), min(stop - tops[i], SIDE)
        if first >= last:
            continue
        for y in range(first, last):
            down[tops[i] - start + y] += 1
        for j in range(lefts.size):
            index = i * lefts.size + j
            for c in range(channels):
                for at in range(0, AREA, LANES):
                    value = splat(bases[index, c])
                    for rank in range(index * blended, (index + 1) * blended):
                        part = load(filtered, (rank * channels + c) * AREA + at)
                        value = fma(part, sigmas[index], value)
                    store(patch, at, value)
                corner = c * plane + (tops[i] - start) * width + lefts[j]
                for y in range(first, last):
                    add_line(sums, corner + y * width, patch, y * SIDE)
    for c in range(channels):
        for y in range(start, stop):
            line, seen, totals = out[c, y], observed[c, y], sums[c * plane + (y - start) * width :]
            for x in range(width):
                average = totals[x] / (down[y - start] * across[x])
                line[x] = average + blend * (seen[x] - average)
