"""A small float32 matrix product for kernels, with its right-hand side packed in advance.

Every row of the result is summed in the same order wherever it lies, which BLAS does not promise.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mixtura._kernels.jit import helper, lean_kernel
from mixtura._kernels.vectors import shorts
from mixtura._kernels.vectors.shorts import shorten_rows
from mixtura._kernels.vectors.simd import LANES, Vector, broadcast, call_llvm
from mixtura._memory import empty_floats

#: Packed matrices are panels of this many columns, so that a panel stays in the L1 cache.
PANEL = 64
#: A cache line comes before the panels. It holds the unit of their integers, or 0 for floats.
HEADER = 16
#: Rows that a kernel works on at a time.
TILE = 48
# Six rows of accumulators, and their operands, fill the registers: 32 with AVX-512, else 16.
_ROWS = 6
_VECTORS = 4 if LANES == 16 else 2
_COLUMNS = _VECTORS * LANES


def pack(matrices: np.ndarray, rough: bool = False) -> np.ndarray:
    """Lay each of (..., depth, width) out flat, as a header and then (width / PANEL, depth, PANEL).

    If a `rough` product will do, they become `shorts` wherever those are quicker.
    """
    matrices, units = np.asarray(matrices, np.float32), np.zeros(1)
    if rough and shorts.ARE_QUICKER and matrices.shape[-2] % shorts.RUN == 0:
        matrices, units = shorts.shortened(matrices)
    *lead, depth, width = matrices.shape
    packed = empty_floats(*lead, HEADER + depth * width)
    packed[..., :HEADER] = units
    panels = matrices.reshape(*lead, depth, width // PANEL, PANEL).swapaxes(-2, -3)
    packed[..., HEADER:].reshape(panels.shape)[...] = panels
    return packed


@helper
def scratch(size: int) -> np.ndarray:
    """Zeroed, aligned working memory inside a kernel."""
    memory = np.zeros(size + 16, np.float32)
    return memory[(64 - np.int64(memory.ctypes.data) % 64) // 4 :]


def _emit_block(is_short: bool, context: Any, builder: Any, signature: Any, packed: Any) -> None:
    """One register block of the product: (a, offset, b, offset, c, offset, depth, width)."""
    values, kinds = cgutils.unpack_tuple(builder, packed[0]), signature.args[0]
    a, b, c = (
        builder.gep(context.make_array(kinds[i])(context, builder, values[i]).data, [values[i + 1]])
        for i in (0, 2, 4)
    )
    depth, width = values[6:]
    index, vector = depth.type, context.get_value_type(Vector(types.float32))
    if is_short:
        steps, zero = builder.lshr(depth, index(1)), ir.VectorType(ir.IntType(32), LANES)(None)
        multiply_add = partial(shorts.emit_pair_products, builder)
    else:
        steps, zero = depth, vector(None)
        multiply_add = partial(call_llvm, builder, "fmuladd")

    def vectors(row: Any) -> list[Any]:
        first = builder.bitcast(row, vector.as_pointer())
        return [builder.gep(first, [index(v)]) for v in range(_VECTORS)]

    def spread(row: Any, place: Any) -> Any:
        return broadcast(builder, builder.load(builder.gep(row, [place])), LANES)

    a_rows = [builder.gep(a, [builder.mul(depth, index(r))]) for r in range(_ROWS)]
    sums = [[cgutils.alloca_once_value(builder, zero) for _ in range(_VECTORS)] for _ in a_rows]
    with cgutils.for_range(builder, steps) as loop:
        b_row = builder.gep(b, [builder.mul(loop.index, index(PANEL))])
        right = [builder.load(address, align=1) for address in vectors(b_row)]
        for a_row, row in zip(a_rows, sums, strict=True):
            left = spread(a_row, loop.index)
            for factor, cell in zip(right, row, strict=True):
                builder.store(multiply_add(left, factor, builder.load(cell)), cell)
    for r, row in enumerate(sums):
        totals = [builder.load(cell) for cell in row]
        if is_short:
            unit = spread(a_rows[r], steps)
            totals = [builder.fmul(builder.sitofp(total, vector), unit) for total in totals]
        c_row = builder.gep(c, [builder.mul(width, index(r))])
        for total, address in zip(totals, vectors(c_row), strict=True):
            builder.store(total, address, align=1)


@intrinsic
def _float_block(_: Any, *arguments: Any) -> Any:
    return types.none(types.StarArgTuple.from_types(arguments)), partial(_emit_block, False)


@intrinsic
def _short_block(_: Any, *arguments: Any) -> Any:
    return types.none(types.StarArgTuple.from_types(arguments)), partial(_emit_block, True)


@lean_kernel
def multiply(
    a: np.ndarray, rows: int, depth: int, b: np.ndarray, offset: int, width: int, c: np.ndarray
) -> None:
    """c = a b, for the packed matrix at `offset` in `b`.

    `a` and `c` have room for TILE rows. A rough matrix spoils `a`.
    """
    unit = b.flat[offset]
    if unit != 0:
        shorten_rows(a, rows, depth, unit)
    steps = depth if unit == 0 else depth // 2
    for column in range(0, width, _COLUMNS):
        panel = offset + HEADER + column // PANEL * PANEL * steps + column % PANEL
        for row in range(0, rows, _ROWS):
            if unit == 0:
                _float_block(a, row * depth, b, panel, c, row * width + column, depth, width)
            else:
                _short_block(a, row * depth, b, panel, c, row * width + column, depth, width)
