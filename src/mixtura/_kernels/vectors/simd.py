"""Explicit vectors for kernels, one machine register wide.

LLVM's own vectoriser keeps to 256 bits and cannot hold a tile of a matrix product in registers.
A vector here supports ``+ - * /`` and the functions below. Offsets count elements from the start
of a C-contiguous array, whatever its shape, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

from mixtura._kernels.jit import helper

FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
VECTOR_BYTES = 64 if "+avx512f" in FEATURES else 32
#: The float32 values in one vector.
LANES = VECTOR_BYTES // 4


class Vector(types.Type):
    """The Numba type of a register of float32 or float64."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype}x{self.count})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    """Holds a `Vector` as an LLVM vector."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def broadcast(builder: Any, scalar: Any, count: int) -> Any:
    """Emit a vector of `count` copies of an LLVM scalar."""
    index = ir.IntType(32)
    vector = builder.insert_element(ir.VectorType(scalar.type, count)(None), scalar, index(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(index, count)(None))


def call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    """Emit a call of the element-wise intrinsic ``llvm.<name>``."""
    kind = vectors[0].type
    signature = ir.FunctionType(kind, [kind] * len(vectors))
    full_name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, full_name), vectors
    )


def rounded(builder: Any, vector: Any) -> Any:
    """Emit a value that fast-math may not merge with the arithmetic around it."""
    return call_llvm(builder, "arithmetic.fence", vector)


def element_address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit a pointer into the array that is the first argument, at the second."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [context.cast(builder, args[1], signature.args[1], types.intp)])


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    vector = context.get_value_type(Vector(signature.args[0].dtype))
    return builder.bitcast(element_address(context, builder, signature, args), vector.as_pointer())


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """How many elements of `array` fill one vector."""
    count = Vector(array.dtype).count
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The vector that starts at element `offset` of `array`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=1)

    return Vector(array.dtype)(array, offset), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write `vector` from element `offset` of `array`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=1)

    return types.none(array, offset, Vector(array.dtype)), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching the cache line of element `offset` into the second-level cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(2), flag(1)])

    return types.none(array, offset), emit


@intrinsic
def keep_rolled(_: Any) -> Any:
    """Stop LLVM from unrolling the loop around this. Over a few turns, that costs time."""

    def emit(_: Any, builder: Any, *__: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.none(), emit


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """A vector of copies of a float32 or float64."""
    vector = Vector(scalar)
    return vector(scalar), lambda _, builder, __, args: broadcast(builder, args[0], vector.count)


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    return broadcast(builder, context.cast(builder, value, kind, vector.dtype), vector.count)


def elementwise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """Type an intrinsic that maps vectors to a vector. Scalars among them are broadcast."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))

    def lower(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pairs = zip(args, kinds, strict=True)
        return emit(builder, *(_spread(context, builder, *pair, vector) for pair in pairs))

    return vector(*kinds), lower


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return elementwise(lambda builder, *v: call_llvm(builder, "fmuladd", *v), a, b, c)


@intrinsic
def root(_: Any, vector: Any) -> Any:
    """The square roots."""
    return elementwise(lambda builder, v: call_llvm(builder, "sqrt", v), vector)


def emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    """Emit the larger of each pair; `b` where either is NaN, as the processor does it."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger of each pair."""
    return elementwise(emit_maximum, a, b)


@intrinsic
def where_greater(_: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
    """`yes` where a > b, and `no` elsewhere."""

    def emit(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), yes, no)

    return elementwise(emit, a, b, yes, no)


def fold(vector: Vector, combine: Callable[..., Any]) -> Any:
    """Type an intrinsic that combines all the elements of a vector."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        value, index = args[0], ir.IntType(32)
        for bit in range(vector.count.bit_length() - 1):
            swap = ir.VectorType(index, vector.count)([i ^ (1 << bit) for i in range(vector.count)])
            value = combine(builder, value, builder.shuffle_vector(value, value, swap))
        return builder.extract_element(value, index(0))

    return vector.dtype(vector), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of a vector's elements."""
    return fold(vector, lambda builder, a, b: builder.fadd(a, b))


@intrinsic
def add_totals(_: Any, array: Any, offset: Any, a: Any, b: Any, c: Any) -> Any:
    """Add three vectors' sums to float64 elements from `offset` on. They share the shuffles."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def picked(x: Any, y: Any, places: range) -> Any:
            mask = ir.VectorType(ir.IntType(32), len(places))(list(places))
            return builder.shuffle_vector(x, y, mask)

        def paired(x: Any, y: Any, count: int) -> Any:
            return builder.fadd(*(picked(x, y, range(first, count, 2)) for first in (0, 1)))

        both = 2 * a.count
        sums = paired(paired(args[2], args[3], both), paired(args[4], args[4], both), both)
        while sums.type.count > 4:
            sums = paired(sums, sums, sums.type.count)
        three = ir.VectorType(ir.DoubleType(), 3)
        sums = builder.fpext(picked(sums, sums, range(3)), three)
        at = builder.bitcast(element_address(context, builder, signature, args), three.as_pointer())
        builder.store(builder.fadd(builder.load(at, align=1), sums), at, align=1)

    return types.none(array, offset, a, b, c), emit


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """The largest of a vector's elements."""
    return fold(vector, emit_maximum)


def _overload_operator(instruction: str, *symbols: Any) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return elementwise(lambda builder, *v: getattr(builder, instruction)(*v), a, b)

    def choose(a: Any, b: Any) -> Any:
        def implementation(a: Any, b: Any) -> Any:
            return apply(a, b)

        return implementation if isinstance(a, Vector) or isinstance(b, Vector) else None

    for symbol in symbols:
        overload(symbol, jit_options={"forceinline": True})(choose)


_overload_operator("fadd", operator.add, operator.iadd)
_overload_operator("fsub", operator.sub, operator.isub)
_overload_operator("fmul", operator.mul, operator.imul)
_overload_operator("fdiv", operator.truediv, operator.itruediv)


@helper
def add_to(array: Any, offset: int, vector: Any) -> None:
    """Add `vector` to the elements from `offset` of `array`."""
    store(array, offset, load(array, offset) + vector)
