"""Cutting patches out of planes (channels, height, width), and averaging them back in.

Patch (i, j) has its corner at (tops[i], lefts[j]), and is a row of (channel, y, x) values.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mixtura._kernels.jit import kernel
from mixtura._kernels.vectors.elementary import exp
from mixtura._kernels.vectors.product import scratch
from mixtura._kernels.vectors.simd import LANES, broadcast, fma, load, maximum, splat, store

SIDE = 8
AREA = SIDE * SIDE
#: Keeps every pixel's total weight away from zero.
MIN_WEIGHT = 1e-3


def _lines(context: Any, builder: Any, signature: Any, args: Any) -> list[Any]:
    """Emit pointers to two lines of SIDE pixels, whose loops LLVM would not vectorise."""
    line = ir.VectorType(ir.FloatType(), SIDE).as_pointer()
    arrays = (context.make_array(signature.args[i])(context, builder, args[i]) for i in (0, 2))
    return [
        builder.bitcast(builder.gep(array.data, [offset]), line)
        for array, offset in zip(arrays, (args[1], args[3]), strict=True)
    ]


@intrinsic
def _add_line(_: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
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
def cut_patches(
    start: int,
    stop: int,
    planes: np.ndarray,
    tops: np.ndarray,
    lefts: np.ndarray,
    means: np.ndarray,
    reach: int,
    sigmas: np.ndarray,
    bases: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write (patch - base) / sigma, where a base averages 3x3 means, `reach` grid steps apart."""
    rows, columns, channels = means.shape
    _, height, width = planes.shape
    for i in range(start, stop):
        up, down = max(i - reach, 0), min(i + reach, rows - 1)
        for j in range(columns):
            patch = i * columns + j
            scale = np.float32(1) / sigmas[patch]
            for c in range(channels):
                base = np.float32(0)
                for x in (max(j - reach, 0), j, min(j + reach, columns - 1)):
                    base += means[up, x, c] + means[i, x, c] + means[down, x, c]
                base /= np.float32(9)
                bases[patch, c] = base
                source = (c * height + tops[i]) * width + lefts[j]
                target = (patch * channels + c) * AREA
                for y in range(SIDE):
                    _scale_line(out, target + y * SIDE, planes, source + y * width, base, scale)


@kernel
def average_patches(
    start: int,
    stop: int,
    filtered: np.ndarray,
    values: np.ndarray,
    centred: np.ndarray,
    tops: np.ndarray,
    lefts: np.ndarray,
    sigmas: np.ndarray,
    bases: np.ndarray,
    codes: np.ndarray,
    observed: np.ndarray,
    blend: np.float32,
    out: np.ndarray,
) -> None:
    """Fill pixel rows `start` to `stop` with the patches' average, moved towards `observed`.

    The last AREA of each patch's `codes`, if there are any, are the logits of its pixel weights.
    If the filters saw `centred` patches in place of `values`, the difference is added back.
    """
    channels, _, width = out.shape
    blended, code_size = filtered.shape[1], codes.shape[1]
    # The last plane of the sums, and of the patch, holds the weights.
    plane = (stop - start) * width
    sums, patch = scratch((channels + 1) * plane), scratch((channels + 1) * AREA)
    for i in range(tops.size):
        first, last = max(start - tops[i], 0), min(stop - tops[i], SIDE)
        if first >= last:
            continue
        for j in range(lefts.size):
            index = i * lefts.size + j
            for at in range(0, AREA, LANES):
                weight = splat(np.float32(1))
                if code_size:
                    logit = maximum(load(codes, (index + 1) * code_size - AREA + at), -30)
                    weight = 1 / (exp(0 - logit) + 1) + MIN_WEIGHT
                store(patch, channels * AREA + at, weight)
                for c in range(channels):
                    value = splat(bases[index, c])
                    if centred.size:
                        own = (index * channels + c) * AREA + at
                        value = fma(load(values, own) - load(centred, own), sigmas[index], value)
                    for rank in range(index * blended, (index + 1) * blended):
                        part = load(filtered, (rank * channels + c) * AREA + at)
                        value = fma(part, sigmas[index], value)
                    store(patch, c * AREA + at, value * weight)
            for c in range(channels + 1):
                corner = c * plane + (tops[i] - start) * width + lefts[j]
                for y in range(first, last):
                    _add_line(sums, corner + y * width, patch, c * AREA + y * SIDE)
    for c in range(channels):
        for y in range(start, stop):
            line, seen = out[c, y], observed[c, y]
            totals = sums[c * plane + (y - start) * width :]
            weights = sums[channels * plane + (y - start) * width :]
            for x in range(width):
                average = totals[x] / weights[x]
                line[x] = average + blend * (seen[x] - average)
