"""Exact scores and sums for any number of columns, on lists of the rows that matter.

The n rows are cut into parts of `span` rows. List number ``part * count + k`` holds those of a part
that matter to component k. It starts at ``LISTS[k, part * span]``, and has ``SIZES[number]`` rows.

A component's anchor is subtracted before any product, so a far origin costs no digits. In float32,
a product is three in TF32, which keep float32's digits. Columns are taken `SIDE` at a time.
"""

import triton
import triton.language as tl


@triton.jit
def _place(n, count, span):
    """This program's component, and the first row and the height of its part."""
    number = tl.program_id(0)
    top = (number // count).to(tl.int64) * span
    return (number % count).to(tl.int64), top, tl.minimum(n - top, span).to(tl.int32)


@triton.jit
def _offsets(X, ANCHOR, rows, inside, columns, D: tl.constexpr):
    """These columns of the rows, less the anchor. Beyond column D, they are 0."""
    real = columns < D
    x = tl.load(X + rows[:, None] * D + columns[None, :], inside[:, None] & real[None, :], 0)
    return x - tl.load(ANCHOR + columns, real, 0)[None, :]


@triton.jit
def _product(a, b):
    if a.dtype == tl.float32:
        product = tl.dot(a, b, input_precision="tf32x3")
    else:
        product = tl.dot(a, b, input_precision="ieee", out_dtype=tl.float64)
    return product


@triton.jit(do_not_specialize=["n", "count", "span"])
def list_rows(SCORES, BESTS, LISTS, SIZES, cut, n, count, span, BLOCK: tl.constexpr):
    """List the rows whose score is at most `cut` under their best, in order."""
    k, top, height = _place(n, count, span)
    size = 0
    for start in range(0, height, BLOCK):
        places = start + tl.arange(0, BLOCK)
        inside = places < height
        scores = tl.load(SCORES + k * n + top + places, inside, 0)
        bests = tl.load(BESTS + top + places, inside, float("inf"))
        kept = (scores >= bests - cut).to(tl.int32)
        tl.store(LISTS + k * n + top + size + tl.cumsum(kept, 0) - 1, places, kept > 0)
        size += tl.sum(kept)
    tl.store(SIZES + tl.program_id(0), size)


@triton.jit(do_not_specialize=["n", "count", "span"])
def exact_scores(
    X,
    CONSTANTS,
    ANCHORS,
    BIASES,
    FACTORS,
    LISTS,
    SIZES,
    SCORES,
    n,
    count,
    span,
    D: tl.constexpr,
    DIAGONAL: tl.constexpr,
    SIDE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """``constant - |factor (x - anchor) + biases|^2`` for the listed pairs, or with None for all.

    The programs along the grid's second axis take turns at a list.
    """
    k, top, size = _place(n, count, span)
    if LISTS is not None:
        size = tl.load(SIZES + tl.program_id(0))
    side = tl.arange(0, SIDE)
    for start in range(tl.program_id(1) * BLOCK, size, tl.num_programs(1) * BLOCK):
        places = start + tl.arange(0, BLOCK)
        inside = places < size
        if LISTS is not None:
            places = tl.load(LISTS + k * n + top + places, inside, 0)
        rows = top + places
        squares = tl.zeros((BLOCK,), X.dtype.element_ty)
        for i in range(0, D, SIDE):
            outputs = i + side
            y = tl.load(BIASES + k * D + outputs, outputs < D, 0)[None, :]
            y = tl.broadcast_to(y, (BLOCK, SIDE))
            if DIAGONAL:
                factor = tl.load(FACTORS + k * D + outputs, outputs < D, 0)[None, :]
                y += _offsets(X, ANCHORS + k * D, rows, inside, outputs, D) * factor
            else:
                for j in range(0, i + 1, SIDE):  # The factor is lower triangular.
                    inputs = j + side
                    cells = (k * D + outputs[None, :]) * D + inputs[:, None]
                    real = (outputs < D)[None, :] & (inputs < D)[:, None]
                    z = _offsets(X, ANCHORS + k * D, rows, inside, inputs, D)
                    y += _product(z, tl.load(FACTORS + cells, real, 0))
            squares += tl.sum(y * y, 1)
        tl.store(SCORES + k * n + rows, tl.load(CONSTANTS + k) - squares, inside)


@triton.jit(do_not_specialize=["n", "count", "span"])
def listed_sums(
    X,
    ANCHORS,
    SCORES,
    BESTS,
    SCALES,
    LISTS,
    SIZES,
    SUMS,
    n,
    count,
    span,
    D: tl.constexpr,
    DIAGONAL: tl.constexpr,
    SIDE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Each list's count, sums (D) and squares (D) or (D, D) about its anchor, as a row of `SUMS`.

    The grid's other axes give a block of the squares. Those above the diagonal are left as they
    are. Tensor cores round towards zero, so only one block of rows is summed in them, and the
    blocks are added in float64.
    """
    TERMS: tl.constexpr = 1 + D + (D if DIAGONAL else D * D)
    if tl.program_id(2) <= tl.program_id(1):
        k, top, _ = _place(n, count, span)
        size = tl.load(SIZES + tl.program_id(0))
        down = tl.program_id(1) * SIDE + tl.arange(0, SIDE)
        across = tl.program_id(2) * SIDE + tl.arange(0, SIDE)
        counts = tl.zeros((BLOCK,), tl.float64)
        sums = tl.zeros((SIDE,), tl.float64)
        squares = tl.zeros((SIDE,) if DIAGONAL else (SIDE, SIDE), tl.float64)
        for start in range(0, size, BLOCK):
            places = start + tl.arange(0, BLOCK)
            inside = places < size
            rows = top + tl.load(LISTS + k * n + top + places, inside, 0)
            gaps = tl.load(SCORES + k * n + rows, inside, 0) - tl.load(BESTS + rows, inside, 0)
            shares = tl.exp(gaps) * tl.load(SCALES + rows, inside, 0)
            z = _offsets(X, ANCHORS + k * D, rows, inside, down, D)
            weighted = z * shares[:, None]
            counts += shares.to(tl.float64)
            sums += tl.sum(weighted, 0).to(tl.float64)
            if DIAGONAL:
                squares += tl.sum(weighted * z, 0).to(tl.float64)
            else:
                if D > SIDE:
                    z = _offsets(X, ANCHORS + k * D, rows, inside, across, D)
                squares += _product(tl.trans(weighted), z).to(tl.float64)
        out = SUMS + tl.program_id(0).to(tl.int64) * TERMS
        if tl.program_id(2) == 0:
            tl.store(out, tl.sum(counts), tl.program_id(1) == 0)
            tl.store(out + 1 + down, sums, down < D)
        if DIAGONAL:
            tl.store(out + 1 + D + down, squares, down < D)
        else:
            real = (down < D)[:, None] & (across < D)[None, :]
            tl.store(out + 1 + D + down[:, None] * D + across[None, :], squares, real)
