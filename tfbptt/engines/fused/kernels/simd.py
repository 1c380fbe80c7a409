"""Teaches numba vectors and pointer arithmetic, in LLVM's portable instructions alone."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from tfbptt.engines.fused.kernels.linking import intrinsic
from tfbptt.engines.fused.plan import VECTOR_BYTES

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


def count_lanes(pointer: Any) -> int:
    return VECTOR_BYTES // (4 if pointer.type.pointee == ir.FloatType() else 8)


def emit_splat(builder: Any, number: Any, count: int) -> Any:
    blank = ir.Constant(ir.VectorType(number.type, count), ir.Undefined)
    first = builder.insert_element(blank, number, I32(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(I32, count), None))


def _as_vector(builder: Any, pointer: Any) -> Any:
    vector = ir.VectorType(pointer.type.pointee, count_lanes(pointer))
    return builder.bitcast(pointer, vector.as_pointer())


def emit_load(builder: Any, pointer: Any) -> Any:
    return builder.load(_as_vector(builder, pointer), align=4)


def emit_store(builder: Any, pointer: Any, vector: Any) -> None:
    builder.store(vector, _as_vector(builder, pointer), align=4)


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


@intrinsic
def lanes(typing: Any, pointer: Any) -> Any:
    """How many of the pointer's numbers make a vector."""
    count = VectorType(pointer.dtype).lanes
    return types.int64(pointer), lambda context, builder, signature, args: I64(count)


@intrinsic
def given(typing: Any, pointer: Any) -> Any:
    """Whether the pointer is not null."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.is_not_null(builder, args[0])

    return types.boolean(pointer), emit


@intrinsic
def load(typing: Any, pointer: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_load(builder, args[0])

    return VectorType(pointer.dtype)(pointer), emit


@intrinsic
def store(typing: Any, pointer: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_store(builder, *args)

    return types.none(pointer, VectorType(pointer.dtype)), emit


@intrinsic
def copy(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """memcpy, by the number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, args[0], args[1], args[2], target.dtype.bitwidth // 8)

    return types.none(target, target, types.int64), emit


@intrinsic
def clear(typing: Any, target: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.memset(builder, args[0], builder.mul(args[1], I64(target.dtype.bitwidth // 8)), 0)

    return types.none(target, types.int64), emit


@intrinsic
def first(typing: Any, vector: Any, count: Any) -> Any:
    """The vector with zeros after its first `count` lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = ir.Constant(ir.VectorType(I32, vector.lanes), list(range(vector.lanes)))
        limit = emit_splat(builder, builder.trunc(args[1], I32), vector.lanes)
        zeros = ir.Constant(args[0].type, None)
        return builder.select(builder.icmp_signed("<", places, limit), args[0], zeros)

    return vector(vector, types.int64), emit


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of a vector's lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        while half := value.type.count // 2:
            low, high = (
                ir.Constant(ir.VectorType(I32, half), list(range(start, start + half)))
                for start in (0, half)
            )
            value = builder.fadd(
                *(builder.shuffle_vector(value, value, part) for part in (low, high))
            )
        return builder.extract_element(value, I32(0))

    return vector.dtype(vector), emit


@intrinsic
def out_of_line(typing: Any) -> Any:
    """Keeps LLVM from copying the calling function into each of its own callers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.add("noinline")

    return types.none(), emit
