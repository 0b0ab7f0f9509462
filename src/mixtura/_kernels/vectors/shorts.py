"""Rows and matrices as 16-bit integers, of which x86 multiplies twice as many at once as floats.

Each row, and each matrix, has a unit of its own. An element errs by about 1e-4 of the largest.
bfloat16 errs 30 times as much, and is quick only on AMD's processors.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mixtura._kernels.jit import helper
from mixtura._kernels.vectors.simd import (
    FEATURES,
    LANES,
    element_address,
    elementwise,
    fma,
    fold,
    keep_rolled,
    load,
    splat,
)

_HAS_VNNI = ("+avx512vnni" if LANES == 16 else "+avxvnni") in FEATURES
#: Whether integers are the quicker here. VAES marks AMD's Zen 3, which has ports enough for both
#: the products and their sums. Earlier processors would gain little or nothing.
ARE_QUICKER = _HAS_VNNI or "+vaes" in FEATURES
#: A row's length must be a multiple of this.
RUN = 64

# A row's largest element becomes this. The rest of a sum's 31 bits go to the matrix, whose elements
# are then about as fine as the row's.
_PEAK = 2**13
# Adding this rounds a float32 to a whole number, and leaves that in the lowest bits.
_MAGIC = 1.5 * 2.0**23
# Keeps the unit of a row of zeros, and its products, clear of the denormals, which are slow.
_LEAST_PEAK = 1e-20


def shortened(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(..., depth, width) as 32-bit pairs of successive rows, and each matrix's unit (..., 1).

    No column's product with a row can overflow.
    """
    *lead, depth, width = matrices.shape
    sizes = abs(matrices)
    # Rounding may add a half to each element.
    by_sum = sizes.sum(-2).max(-1) / (2**31 // _PEAK - depth)
    by_element = sizes.max((-2, -1)) / np.iinfo(np.int16).max
    units = np.maximum(np.maximum(by_sum, by_element), np.finfo(np.float32).tiny)[..., None]
    with np.errstate(invalid="ignore"):  # A weight that is not finite shows in the unit.
        whole = np.rint(matrices / units[..., None]).astype(np.int16)
    pairs = np.stack([whole[..., ::2, :], whole[..., 1::2, :]], axis=-1)
    return pairs.view(np.float32).reshape(*lead, depth // 2, width), units


def _whole(builder: Any, vector: Any, bits: int) -> Any:
    """Emit the bits of a vector of 32-bit elements, as integers."""
    return builder.bitcast(vector, ir.VectorType(ir.IntType(bits), vector.type.count * 32 // bits))


def emit_pair_products(builder: Any, left: Any, right: Any, sums: Any) -> Any:
    """Emit `sums` plus the dot product of each lane's two pairs."""
    if _HAS_VNNI:
        # No sum saturates. But for Intel, LLVM would split the plain instruction into two.
        name = f"llvm.x86.avx512.vpdpwssds.{32 * LANES}"
        kind = ir.FunctionType(sums.type, [sums.type] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [sums, _whole(builder, left, 32), _whole(builder, right, 32)])
    # This suits any processor, and x86 takes it as pmaddwd.
    wide = ir.VectorType(ir.IntType(32), 2 * LANES)
    products = builder.mul(*(builder.sext(_whole(builder, v, 16), wide) for v in (left, right)))
    even, odd = (
        builder.shuffle_vector(products, products, sums.type(list(range(first, 2 * LANES, 2))))
        for first in (0, 1)
    )
    return builder.add(sums, builder.add(even, odd))


def _emit_larger(builder: Any, a: Any, b: Any) -> Any:
    """Positive floats are ordered as their bits are, and so NaN is the largest."""
    bits = _whole(builder, a, 32), _whole(builder, b, 32)
    return builder.bitcast(builder.select(builder.icmp_signed(">", *bits), *bits), a.type)


@intrinsic
def _raised(_: Any, peaks: Any, vector: Any) -> Any:
    """The larger of `peaks` and the absolute values."""

    def emit(builder: Any, peaks: Any, vector: Any) -> Any:
        bits = _whole(builder, vector, 32)
        sizes = builder.and_(bits, bits.type([2**31 - 1] * LANES))
        return _emit_larger(builder, peaks, sizes)

    return elementwise(emit, peaks, vector)


@intrinsic
def _highest(_: Any, peaks: Any) -> Any:
    return fold(peaks, _emit_larger)


@intrinsic
def _store_low_halves(_: Any, array: Any, offset: Any, first: Any, second: Any) -> Any:
    """Write the low 16 bits of each element of two vectors, in the room of one."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        low = ir.VectorType(ir.IntType(32), 2 * LANES)(list(range(0, 4 * LANES, 2)))
        halves = builder.shuffle_vector(*(_whole(builder, v, 16) for v in args[2:]), low)
        address = element_address(context, builder, signature, args)
        builder.store(halves, builder.bitcast(address, halves.type.as_pointer()), align=1)

    return types.none(array, offset, first, second), emit


@helper
def shorten_rows(a: np.ndarray, rows: int, depth: int, unit: np.float32) -> None:
    """Overwrite each row of `a`: its integers, and then their unit times `unit`."""
    for start in range(0, rows * depth, depth):
        peaks = splat(np.float32(_LEAST_PEAK))
        for run in range(0, depth, RUN):
            keep_rolled()
            for j in range(0, RUN, LANES):
                peaks = _raised(peaks, load(a, start + run + j))
        peak = _highest(peaks)
        scale = np.float32(_PEAK) / peak
        for run in range(0, depth, RUN):
            keep_rolled()
            for j in range(0, RUN, 2 * LANES):
                first = fma(load(a, start + run + j), scale, _MAGIC)
                second = fma(load(a, start + run + j + LANES), scale, _MAGIC)
                _store_low_halves(a, start + (run + j) // 2, first, second)
        a.flat[np.uint64(start + depth // 2)] = peak * (unit / np.float32(_PEAK))
