"""Strips: one column of several registers' worth of rows, handled as a single value.

With a row in each lane, a kernel reads like scalar code for one row, whatever the dimension, and
still has enough independent sums in flight. Everything in `simd` that maps vectors takes strips.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, register_model

from mixtura._kernels.jit import helper
from mixtura._kernels.vectors.simd import (
    VECTOR_BYTES,
    Vector,
    VectorModel,
    broadcast,
    call_llvm,
    element_address,
    elementwise,
    rounded,
)

# Four strips of sums take half of the registers: 32 with AVX-512, and otherwise 16.
STRIP_BYTES = 256 if VECTOR_BYTES == 64 else 64


class Strip(Vector):
    """The Numba type of a strip of float32 or float64."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = 8 * STRIP_BYTES // dtype.bitwidth
        types.Type.__init__(self, f"Strip({dtype}x{self.count})")


register_model(Strip)(VectorModel)


@intrinsic
def height(_: Any, array: Any) -> Any:
    """How many elements of `array` fill one strip."""
    count = Strip(array.dtype).count
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def item(_: Any, array: Any, offset: Any) -> Any:
    """Element `offset` of a C-contiguous array, whatever its shape."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(element_address(context, builder, signature, args))

    return array.dtype(array, offset), emit


@intrinsic
def put(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Set element `offset` of a C-contiguous array, whatever its shape."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = context.cast(builder, args[2], value, array.dtype)
        builder.store(element, element_address(context, builder, signature, args))

    return types.none(array, offset, value), emit


@intrinsic
def filled(_: Any, array: Any, value: Any) -> Any:
    """A strip of copies of `value`, in the type of `array`."""
    strip = Strip(array.dtype)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return broadcast(builder, context.cast(builder, args[1], value, array.dtype), strip.count)

    return strip(array, value), emit


@intrinsic
def read(_: Any, array: Any, offset: Any) -> Any:
    """The strip that starts at element `offset` of `array`."""
    strip = Strip(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = context.get_value_type(strip).as_pointer()
        address = builder.bitcast(element_address(context, builder, signature, args), pointer)
        return builder.load(address, align=1)

    return strip(array, offset), emit


@intrinsic
def write(_: Any, array: Any, offset: Any, strip: Any) -> Any:
    """Write `strip` from element `offset` of `array`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = element_address(context, builder, signature, args)
        builder.store(args[2], builder.bitcast(address, args[2].type.as_pointer()), align=1)

    return types.none(array, offset, Strip(array.dtype)), emit


@intrinsic
def above(_: Any, strip: Any, bound: Any) -> Any:
    """A bit mask of the lanes where `strip` exceeds the strip `bound`."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *args), ir.IntType(strip.count))
        return bits if strip.count == 64 else builder.zext(bits, ir.IntType(64))

    return types.int64(strip, strip), emit


@intrinsic
def first_lane(_: Any, mask: Any) -> Any:
    """The lowest set bit of a mask that is not zero."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


@intrinsic
def exp_above(_: Any, strip: Any, cut: Any) -> Any:
    """e^x for x from `cut` to 0, and 0 below `cut`, which must keep it from being denormal.

    With few columns this is most of an E-step. The narrow range, and a relative error that may
    grow with |x| as that of x itself does, save a third of the general exponential's work.
    """
    width = strip.dtype.bitwidth
    fraction, bias, degree = {32: (23, 127, 5), 64: (52, 1023, 11)}[width]
    # 2^f = 1 + f p(f) on [-1/2, 1/2].
    nodes = np.polynomial.chebyshev.chebpts1(2 * degree) / 2
    series = np.polynomial.polynomial.polyfit(
        nodes, np.expm1(math.log(2) * nodes), range(1, degree + 1)
    )

    def emit(builder: Any, x: Any, cut: Any) -> Any:
        real, whole = x.type, ir.VectorType(ir.IntType(width), x.type.count)

        def each(value: float, kind: Any = real) -> Any:
            return kind([value] * kind.count)

        # Adding this rounds x / ln 2, and leaves it, with the bias, in the lowest bits.
        magic = each(1.5 * 2.0**fraction + bias)
        shifted = call_llvm(builder, "fmuladd", x, each(1 / math.log(2)), magic)
        negated = rounded(builder, builder.fsub(magic, rounded(builder, shifted)))
        rest = call_llvm(builder, "fmuladd", x, each(1 / math.log(2)), negated)
        value = each(series[-1])
        for coefficient in (*series[-2:0:-1], 1.0):
            value = call_llvm(builder, "fmuladd", value, rest, each(coefficient))
        power = builder.shl(builder.bitcast(shifted, whole), each(fraction, whole))
        value = builder.fmul(value, builder.bitcast(power, real))
        return builder.select(builder.fcmp_ordered("<", x, cut), each(0.0), value)

    return elementwise(emit, strip, cut)


@helper
def transpose(X: Any, first: int, strips: Any) -> None:
    """Copy a strip of rows of X, from row `first`, to `strips`. The last row is repeated."""
    n, d = X.shape
    size = height(strips)
    for lane in range(size):
        row = min(first + lane, n - 1) * d
        for j in range(d):
            put(strips, j * size + lane, item(X, row + j))
