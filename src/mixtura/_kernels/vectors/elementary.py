"""The exponential and the logarithm of a vector, by default to a few units in the last place."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from mixtura._kernels.vectors.simd import call_llvm, elementwise, emit_maximum, rounded

# By bit width: fraction bits, exponent bias, and the terms that each series needs.
_FORMATS = {32: (23, 127, 7, 5), 64: (52, 1023, 13, 11)}
_LN2_HIGH = 0.693359375  # Few enough bits that its product with an exponent is exact.
_LN2_LOW = -2.121944400546905827679e-4
#: `rough_exp` holds its argument within this of zero.
ROUGH_LIMIT = 30.0
# The quartic whose largest relative error from 2^x is least on [-1/2, 1/2].
_ROUGH_SERIES = [0.99999926, 0.69312181, 0.24024745, 0.05591786, 0.00957010]


def _constant(kind: Any, value: float) -> Any:
    return kind([value] * kind.count)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    value = _constant(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = call_llvm(builder, "fmuladd", value, x, _constant(x.type, coefficient))
    return value


@intrinsic
def exp(_: Any, vector: Any) -> Any:
    """e^x. It is 0 where it would be denormal; x must be below 88 (float32) or 709 (float64)."""
    width = vector.dtype.bitwidth
    fraction, bias, terms, _ = _FORMATS[width]

    def emit(builder: Any, x: Any) -> Any:
        real, whole = x.type, ir.VectorType(ir.IntType(width), x.type.count)
        lowest = _constant(real, (2 - bias) * math.log(2))
        vanishes = builder.fcmp_ordered("<", x, lowest)
        x = emit_maximum(builder, lowest, x)
        # Adding this rounds x / ln 2, and leaves it, with the bias, in the lowest bits.
        magic = _constant(real, 1.5 * 2.0**fraction + bias)
        shifted = call_llvm(builder, "fmuladd", x, _constant(real, 1 / math.log(2)), magic)
        exponent = builder.fsub(rounded(builder, shifted), magic)
        for part in (_LN2_HIGH, _LN2_LOW):
            x = call_llvm(builder, "fmuladd", exponent, _constant(real, -part), x)
        series = _polynomial(builder, x, [1 / math.factorial(i) for i in range(terms)])
        power = builder.shl(builder.bitcast(shifted, whole), _constant(whole, fraction))
        value = builder.fmul(series, builder.bitcast(power, real))
        return builder.select(vanishes, _constant(real, 0.0), value)

    return elementwise(emit, vector)


@intrinsic
def rough_exp(_: Any, vector: Any) -> Any:
    """e^x for the float32 logit of a gain, to 5 parts in a million, in half the instructions."""

    def emit(builder: Any, x: Any) -> Any:
        real, whole = x.type, ir.VectorType(ir.IntType(32), x.type.count)
        x, highest = (
            emit_maximum(builder, _constant(real, -ROUGH_LIMIT), x),
            _constant(real, ROUGH_LIMIT),
        )
        x = builder.select(builder.fcmp_ordered("<", highest, x), highest, x)
        magic, to_octaves = _constant(real, 1.5 * 2.0**23), _constant(real, 1 / math.log(2))
        shifted = call_llvm(builder, "fmuladd", x, to_octaves, magic)
        less = rounded(builder, builder.fsub(magic, rounded(builder, shifted)))
        series = _polynomial(
            builder, call_llvm(builder, "fmuladd", x, to_octaves, less), _ROUGH_SERIES
        )
        exponent = builder.shl(builder.bitcast(shifted, whole), _constant(whole, 23))
        return builder.bitcast(builder.add(builder.bitcast(series, whole), exponent), real)

    return elementwise(emit, vector)


@intrinsic
def log(_: Any, vector: Any) -> Any:
    """ln x, for x that is positive, finite and not denormal."""
    width = vector.dtype.bitwidth
    fraction, bias, _, terms = _FORMATS[width]

    def emit(builder: Any, x: Any) -> Any:
        real, whole = x.type, ir.VectorType(ir.IntType(width), x.type.count)
        # Split x into 2^exponent times m, with m in [sqrt(1/2), sqrt(2)).
        root_half = ((bias - 1) << fraction) + int((math.sqrt(2) - 1) * 2**fraction)
        bits, shift = builder.bitcast(x, whole), _constant(whole, fraction)
        exponent = builder.ashr(builder.sub(bits, _constant(whole, root_half)), shift)
        m = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), real)
        one = _constant(real, 1.0)
        s = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
        series = _polynomial(builder, builder.fmul(s, s), [2 / (2 * i + 1) for i in range(terms)])
        scaled = builder.sitofp(exponent, real), _constant(real, math.log(2))
        return call_llvm(builder, "fmuladd", *scaled, builder.fmul(s, series))

    return elementwise(emit, vector)
