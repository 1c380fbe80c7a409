"""exp, tanh and the sigmoid on vectors, good to a few units in the last place. NaN passes."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from tfbptt.engines.fused.kernels.linking import inlined, intrinsic, primitive
from tfbptt.engines.fused.kernels.simd import Vector, emit_multiply_add


def _constant(like: Any, value: float) -> Any:
    return ir.Constant(like.type, [value] * like.type.count)


@intrinsic(prefer_literal=True)
def _exp_parts(typing: Any, x: Any, factor: Any) -> Any:
    """exp(factor x) as s + s m, where s is a power of two and m keeps its accuracy near 0."""
    if not isinstance(factor, types.IntegerLiteral):
        return None
    info = np.finfo(x.dtype.name)
    scale = factor.literal_value / math.log(2)
    limit = (info.maxexp - 4) / abs(scale)
    terms = 7 if info.bits == 32 else 13  # of the Taylor series, for |r| up to a half
    # Adding this rounds to a whole number, which it leaves in the low bits as a biased exponent.
    rounder = 1.5 * 2**info.nmant + info.maxexp - 1

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        for relation, bound in ((">", _constant(value, limit)), ("<", _constant(value, -limit))):
            value = builder.select(builder.fcmp_ordered(relation, value, bound), bound, value)
        rounded = emit_multiply_add(
            builder, value, _constant(value, scale), _constant(value, rounder)
        )
        minus_whole = builder.fsub(_constant(value, rounder), rounded)
        r = emit_multiply_add(builder, value, _constant(value, scale), minus_whole)
        series = [_constant(r, math.log(2) ** n / math.factorial(n)) for n in range(1, terms + 1)]
        m = series.pop()
        while series:
            m = emit_multiply_add(builder, m, r, series.pop())
        bits = builder.bitcast(rounded, ir.VectorType(ir.IntType(info.bits), x.lanes))
        s = builder.bitcast(builder.shl(bits, _constant(bits, info.nmant)), value.type)
        sm = builder.fmul(builder.fmul(s, r), m, flags=["contract"])
        return context.make_tuple(builder, signature.return_type, [s, sm])

    return types.UniTuple(x, 2)(x, factor), emit


@inlined
def exp(x: Vector) -> Vector:
    s, sm = _exp_parts(x, 1)
    return s + sm


@inlined
def tanh(x: Vector) -> Vector:
    s, sm = _exp_parts(x, 2)
    expm1 = (s - 1) + sm
    return expm1 / (expm1 + 2)


@inlined
def sigmoid(x: Vector) -> Vector:
    s, sm = _exp_parts(x, -1)
    return 1 / ((s + 1) + sm)


@primitive(lambda x: x(x))
def flush(builder: Any, x: Any) -> Any:
    """Zero in place of a gradient so small that its products would be denormal, and so slow."""
    info = np.finfo("float32" if x.type.element == ir.FloatType() else "float64")
    bits = builder.bitcast(x, ir.VectorType(ir.IntType(info.bits), x.type.count))
    size = builder.bitcast(builder.and_(bits, _constant(bits, 2 ** (info.bits - 1) - 1)), x.type)
    small = builder.fcmp_ordered("<", size, _constant(x, float(info.tiny) / float(info.eps)))
    return builder.select(small, _constant(x, 0.0), x)
