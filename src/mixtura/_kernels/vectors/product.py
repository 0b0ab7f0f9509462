"""A small float32 matrix product for kernels, with its right-hand side packed in advance.

Every row of the result is summed in the same order wherever it lies, which BLAS does not promise.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mixtura._kernels.jit import helper
from mixtura._kernels.vectors.simd import LANES, Vector, broadcast, call_llvm
from mixtura._memory import empty_floats

#: Packed matrices are panels of this many columns, so that a panel stays in the L1 cache.
PANEL = 64
#: Rows that a kernel works on at a time.
TILE = 48
# Six rows of accumulators, and their operands, fill the registers: 32 with AVX-512, else 16.
_ROWS = 6
_VECTORS = 4 if LANES == 16 else 2
_COLUMNS = _VECTORS * LANES


def pack(matrices: np.ndarray) -> np.ndarray:
    """Rearrange (..., depth, width) as (..., width / PANEL, depth, PANEL)."""
    *lead, depth, width = matrices.shape
    packed = empty_floats(*lead, width // PANEL, depth, PANEL)
    packed[...] = matrices.reshape(*lead, depth, width // PANEL, PANEL).swapaxes(-2, -3)
    return packed


@helper
def scratch(size: int) -> np.ndarray:
    """Zeroed, aligned working memory inside a kernel."""
    memory = np.zeros(size + 16, np.float32)
    return memory[(64 - np.int64(memory.ctypes.data) % 64) // 4 :]


@intrinsic
def _block(_: Any, *arguments: Any) -> Any:
    """One register block of the product: (a, offset, b, offset, c, offset, depth, width)."""

    def emit(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        values, kinds = cgutils.unpack_tuple(builder, packed[0]), signature.args[0]
        a, b, c = (
            builder.gep(
                context.make_array(kinds[i])(context, builder, values[i]).data, [values[i + 1]]
            )
            for i in (0, 2, 4)
        )
        depth, width = values[6:]
        index, vector = depth.type, context.get_value_type(Vector(types.float32))

        def vectors(row: Any) -> list[Any]:
            first = builder.bitcast(row, vector.as_pointer())
            return [builder.gep(first, [index(v)]) for v in range(_VECTORS)]

        a_rows = [builder.gep(a, [builder.mul(depth, index(r))]) for r in range(_ROWS)]
        sums = [
            [cgutils.alloca_once_value(builder, vector(None)) for _ in range(_VECTORS)]
            for _ in range(_ROWS)
        ]
        with cgutils.for_range(builder, depth) as loop:
            b_row = builder.gep(b, [builder.mul(loop.index, index(PANEL))])
            right = [builder.load(address, align=1) for address in vectors(b_row)]
            for a_row, row in zip(a_rows, sums, strict=True):
                left = broadcast(builder, builder.load(builder.gep(a_row, [loop.index])), LANES)
                for factor, cell in zip(right, row, strict=True):
                    added = call_llvm(builder, "fmuladd", left, factor, builder.load(cell))
                    builder.store(added, cell)
        for r, row in enumerate(sums):
            c_row = builder.gep(c, [builder.mul(width, index(r))])
            for address, cell in zip(vectors(c_row), row, strict=True):
                builder.store(builder.load(cell), address, align=1)

    return types.none(types.StarArgTuple.from_types(arguments)), emit


@helper
def multiply(
    a: np.ndarray, rows: int, depth: int, b: np.ndarray, offset: int, width: int, c: np.ndarray
) -> None:
    """c = a b, for the packed matrix at `offset` in `b`. `a` and `c` have room for TILE rows."""
    for column in range(0, width, _COLUMNS):
        panel = offset + column // PANEL * PANEL * depth + column % PANEL
        for row in range(0, rows, _ROWS):
            _block(a, row * depth, b, panel, c, row * width + column, depth, width)
