"""Matrix products, a block of the result at a time, with the block held in registers.

A view is (pointer, distance between rows). Every product is C = start + A B, where `start` may
be C itself, or one row at distance 0.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from tfbptt.engines.fused.kernels import simd
from tfbptt.engines.fused.kernels.linking import inlined, intrinsic, kernel
from tfbptt.engines.fused.kernels.simd import I64, copy, lanes, load, out_of_line, store, total
from tfbptt.engines.fused.layout import Matrix, Pointer

View = tuple[Pointer, int]
Strided = tuple[Pointer, int, int]


@intrinsic(prefer_literal=True)
def _block(typing: Any, height: Any, breadth: Any, operands: Any, row: Any, column: Any) -> Any:
    """`height` rows by `breadth` vectors of a product, from that row and that vector on."""
    if not isinstance(height, types.IntegerLiteral):
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        *views, depth = cgutils.unpack_tuple(builder, args[2])
        c, start, a, b = (cgutils.unpack_tuple(builder, view) for view in views)
        count = simd.count_lanes(c[0])
        rows = [builder.add(args[3], I64(i)) for i in range(height.literal_value)]
        columns = [builder.add(args[4], I64(j)) for j in range(breadth.literal_value)]

        def at(view: Any, i: Any, j: Any) -> Any:
            across = view[2] if len(view) == 3 else I64(count)
            offset = builder.add(builder.mul(i, view[1]), builder.mul(j, across))
            return builder.gep(view[0], [offset])

        zero = ir.Constant(ir.VectorType(c[0].type.pointee, count), None)
        sums = [[cgutils.alloca_once_value(builder, zero) for _ in columns] for _ in rows]
        with cgutils.for_range(builder, depth) as loop:
            right = [load(builder, at(b, loop.index, j)) for j in columns]
            for i, row_sums in zip(rows, sums, strict=True):
                left = simd.emit_splat(builder, builder.load(at(a, i, loop.index)), count)
                for factor, each in zip(right, row_sums, strict=True):
                    more = simd.emit_multiply_add(builder, left, factor, builder.load(each))
                    builder.store(more, each)
        # Added last, so that a long sum of products is a sum of short sums, and rounds less.
        for i, row_sums in zip(rows, sums, strict=True):
            for j, each in zip(columns, row_sums, strict=True):
                value = builder.fadd(builder.load(each), load(builder, at(start, i, j)))
                store(builder, at(c, i, j), value)

    return types.none(height, breadth, operands, types.int64, types.int64), emit


@inlined
def _tallest_block(operands: Any, i: int, j: int, left: int, breadth: int) -> int:
    """Of the rows that are left, as many as fill the registers; gives how many that was."""
    if breadth == 3:
        if left >= 4:
            _block(4, 3, operands, i, j)
            return 4
        _block(1, 3, operands, i, j)
    elif breadth == 2:
        if left >= 10 or left == 6:
            _block(6, 2, operands, i, j)
            return 6
        if left == 5 or left == 9:
            _block(5, 2, operands, i, j)
            return 5
        if left >= 4:
            _block(4, 2, operands, i, j)
            return 4
        _block(1, 2, operands, i, j)
    elif left >= 8:
        _block(8, 1, operands, i, j)
        return 8
    else:
        _block(1, 1, operands, i, j)
    return 1


@kernel
def product(c: View, start: View, a: Strided, b: Strided, m: int, k: int, n: int) -> None:
    """C [m, n], rounded up to whole vectors, from A [m, k] and B [k, n].

    The third entry of `a` is the distance between its columns, that of `b` between its vectors.
    """
    out_of_line()
    operands = (c, start, a, b, k)
    vectors = (n + lanes(c[0]) - 1) // lanes(c[0])
    j = 0
    # With few rows, a block takes more vectors, so that enough sums are under way at once.
    while m == 1 and j + 8 <= vectors:
        _block(1, 8, operands, 0, j)
        j += 8
    while m <= 3 and j + 4 <= vectors:
        if m == 1:
            _block(1, 4, operands, 0, j)
        elif m == 2:
            _block(2, 4, operands, 0, j)
        elif m == 3:
            _block(3, 4, operands, 0, j)
        j += 4
    while j < vectors:
        breadth = 2 if vectors - j > 3 else vectors - j
        i = 0
        while i < m:
            i += _tallest_block(operands, i, j, m - i, breadth)
        j += breadth


@kernel
def _dots(c: View, start: View, a: View, b: Pointer, m: int, k: int, n: int) -> None:
    """The same from B transposed, for a few columns."""
    out_of_line()
    step = lanes(b)
    last = (k - 1) // step * step
    for j in range(n):
        column = b + j * (last + step)
        for i in range(m):
            row = a[0] + i * a[1]
            # An infinite input leaves NaN in the padding, where it met a weight of zero.
            sums = simd.first(load(row + last), k - last) * load(column + last)
            for at in range(0, last, step):
                sums = sums + load(row + at) * load(column + at)
            c[0][i * c[1] + j] = start[0][i * start[1] + j] + total(sums)


@kernel
def times(c: View, start: View, a: View, rows: int, work: Pointer, b: Matrix) -> None:
    """C = start + A B, for a matrix that `pack` has laid out in the workspace."""
    if b.narrow:
        _dots(c, start, a, work + b.at, rows, b.k, b.n)
    else:
        step = lanes(work)
        product(c, start, (a[0], a[1], 1), (work + b.at, step, b.k * step), rows, b.k, b.n)


@kernel
def add_outer(sums: View, a: View, b: View, rows: int, m: int, n: int) -> None:
    """sums [m, n] += Aᵀ B, over the rows of A [rows, m] and B [rows, n]."""
    product(sums, sums, (a[0], 1, a[1]), (b[0], b[1], lanes(b[0])), m, rows, n)


@kernel
def pack(work: Pointer, b: Matrix, source: View, width: int, gates: int, transpose: bool) -> None:
    """Lays out a parameter with `gates` blocks of `width` rows as B, padding each block."""
    out_of_line()
    step = lanes(work)
    padded = (width + step - 1) // step * step
    target = work + b.at
    for gate in range(gates):
        for unit in range(width):
            row = source[0] + (gate * width + unit) * source[1]
            i = gate * padded + unit
            if b.narrow and transpose:
                copy(target + i * ((b.k + step - 1) // step * step), row, b.k)
            elif b.narrow:
                for j in range(b.n):
                    target[j * gates * padded + i] = row[j]
            elif transpose:
                column = target + (i // step * b.k * step + i % step)
                for j in range(b.k):
                    column[j * step] = row[j]
            else:
                for j in range(0, b.n, step):
                    copy(target + (j * b.k + i * step), row + j, min(step, b.n - j))
