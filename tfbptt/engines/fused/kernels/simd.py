"""Teaches numba vectors and pointer arithmetic, in LLVM's portable instructions alone."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from tfbptt.engines.fused.kernels.linking import primitive
from tfbptt.engines.fused.layout import VECTOR_BYTES

Vector = Any  # inside a kernel: VECTOR_BYTES of numbers, with + - * /
I32, I64 = ir.IntType(32), ir.IntType(64)


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.lanes = VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        number = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(number, kind.lanes))


def _bytes(pointer: Any) -> int:
    """Of each number."""
    return 4 if pointer.type.pointee == ir.FloatType() else 8


def count_lanes(pointer: Any) -> int:
    return VECTOR_BYTES // _bytes(pointer)


def emit_splat(builder: Any, number: Any, count: int) -> Any:
    blank = ir.Constant(ir.VectorType(number.type, count), ir.Undefined)
    first = builder.insert_element(blank, number, I32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(I32, count), None))


def _as_vector(builder: Any, pointer: Any) -> Any:
    vector = ir.VectorType(pointer.type.pointee, count_lanes(pointer))
    return builder.bitcast(pointer, vector.as_pointer())


def emit_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def _widen(context: Any, builder: Any, value: Any, kind: Any, vector: VectorType) -> Any:
    if isinstance(kind, VectorType):
        return value
    return emit_splat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)


def _define_arithmetic(function: Callable[..., Any], instruction: str) -> None:
    @type_callable(function)
    def _type(context: Any) -> Any:
        return lambda a, b: next((each for each in (a, b) if isinstance(each, VectorType)), None)

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    @lower_builtin(function, types.Number, VectorType)
    def _lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b = (
            _widen(context, builder, value, kind, signature.return_type)
            for value, kind in zip(args, signature.args, strict=True)
        )
        return getattr(builder, instruction)(a, b, flags=["contract"])


_define_arithmetic(operator.add, "fadd")
_define_arithmetic(operator.sub, "fsub")
_define_arithmetic(operator.mul, "fmul")
_define_arithmetic(operator.truediv, "fdiv")


@type_callable(operator.add)
def _type_offset(context: Any) -> Any:
    return lambda a, b: a if isinstance(a, types.CPointer) and b in types.integer_domain else None


@lower_builtin(operator.add, types.CPointer, types.Integer)
def _lower_offset(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(args[0], [args[1]])


@primitive(types.int64)
def lanes(builder: Any, pointer: Any) -> Any:
    """How many of the pointer's numbers make a vector."""
    return I64(count_lanes(pointer))


@primitive(types.boolean)
def given(builder: Any, pointer: Any) -> Any:
    return cgutils.is_not_null(builder, pointer)


@primitive(lambda pointer: VectorType(pointer.dtype)(pointer))
def load(builder: Any, pointer: Any) -> Any:
    return builder.load(_as_vector(builder, pointer), align=4)


@primitive(types.none)
def store(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, _as_vector(builder, pointer), align=4)


@primitive(lambda target, source, count: types.none(target, target, types.int64))
def copy(builder: Any, target: Any, source: Any, count: Any) -> None:
    """memcpy, by the number."""
    cgutils.raw_memcpy(builder, target, source, count, _bytes(target))


@primitive(lambda target, count: types.none(target, types.int64))
def clear(builder: Any, target: Any, count: Any) -> None:
    cgutils.memset(builder, target, builder.mul(count, I64(_bytes(target))), 0)


@primitive(lambda vector, count: vector(vector, types.int32))
def first(builder: Any, vector: Any, count: Any) -> Any:
    """The vector with zeros after its first `count` lanes."""
    size = vector.type.count
    places = ir.Constant(ir.VectorType(I32, size), list(range(size)))
    before = builder.icmp_signed("<", places, emit_splat(builder, count, size))
    return builder.select(before, vector, ir.Constant(vector.type, None))


@primitive(lambda vector: vector.dtype(vector))
def total(builder: Any, vector: Any) -> Any:
    """The sum of a vector's lanes."""
    while half := vector.type.count // 2:
        low, high = (
            ir.Constant(ir.VectorType(I32, half), list(range(start, start + half)))
            for start in (0, half)
        )
        vector = builder.fadd(*(builder.shuffle_vector(vector, vector, e) for e in (low, high)))
    return builder.extract_element(vector, I32(0))


@primitive(types.none)
def out_of_line(builder: Any) -> None:
    """Keeps LLVM from copying the calling function into each of its own callers."""
    builder.function.attributes.add("noinline")
