"""What both kernels are made of. A program runs one sequence, so its values are vectors.

Threads hand vectors to each other through memory. One rule keeps that free of races: between two
barriers, no address is both read and written. `P` is always a `KernelPlan`.
"""

import triton
import triton.language as tl


@triton.constexpr_function
def padded(size: int) -> int:
    """Triton's vectors have a power of two as their length."""
    return 1 << (size - 1).bit_length()


@triton.jit
def read(source: tl.tensor, N: tl.constexpr) -> tl.tensor:
    n = tl.arange(0, padded(N))
    return tl.load(source + n, n < N, 0)


@triton.jit
def read_if(given: tl.tensor, source: tl.tensor, N: tl.constexpr, other: tl.constexpr) -> tl.tensor:
    """[N] from a tensor that may be absent; then no memory is touched."""
    n = tl.arange(0, padded(N))
    return tl.load(source + n, n < N * given, other)


@triton.jit
def write(target: tl.tensor, values: tl.tensor, N: tl.constexpr) -> None:
    n = tl.arange(0, padded(N))
    tl.store(target + n, values, n < N)


@triton.jit
def copy(target: tl.tensor, source: tl.tensor, N: tl.constexpr, given: tl.tensor = 1) -> None:
    """N values, however many; zeros if `given` is 0 and not 1."""
    if N > 0:
        BLOCK: tl.constexpr = min(padded(N), 256)
        for start in range(0, N, BLOCK):
            n = start + tl.arange(0, BLOCK)
            tl.store(target + n, tl.load(source + n, n < N * given, 0), n < N)


@triton.jit
def product(
    P: tl.constexpr,
    N: tl.constexpr,
    PITCH: tl.constexpr,
    v: tl.tensor,
    M: tl.tensor,
    K: tl.constexpr,
    v2: tl.tensor = None,
    M2: tl.tensor = None,
    K2: tl.constexpr = 0,
    plus: tl.tensor = None,
) -> tl.tensor:
    """v M + v2 M2 + plus: v [K] and M [K, N], whose rows lie PITCH apart, give [N].

    The weights stream through the cache, so no width spills registers. These are plain products
    and sums, which unlike `tl.dot` never round to TF32. Threads meet once, for the last sum.
    """
    ROWS: tl.constexpr = min(P.tile // padded(N), padded(max(K, K2)))
    k, n = tl.arange(0, ROWS)[:, None], tl.arange(0, padded(N))[None, :]
    if plus is None:
        terms = tl.full((ROWS, padded(N)), 0, M.dtype.element_ty)
    else:  # as a term it is loaded beside the weights, and not before them
        terms = tl.load(plus + k * PITCH + n, (k == 0) & (n < N), 0)
    for start in range(0, K, ROWS):
        row = start + k
        terms += tl.load(v + row, row < K, 0) * tl.load(M + row * PITCH + n, (row < K) & (n < N), 0)
    if K2 > 0:
        for start in range(0, K2, ROWS):
            row = start + k
            weights = tl.load(M2 + row * PITCH + n, (row < K2) & (n < N), 0)
            terms += tl.load(v2 + row, row < K2, 0) * weights
    return tl.sum(terms, 0)


@triton.jit
def record(
    P: tl.constexpr, records: tl.tensor, t: tl.tensor, steps: tl.tensor, taped: tl.tensor = 1
) -> tl.tensor:
    """The address of this sequence's record for step t, up to t = steps.

    A tape is [B*T + B, pitch]: the records after the last step come last, so that the others form
    one matrix. Without a tape, each sequence takes turns with two records.
    """
    row, batch = tl.program_id(0).to(tl.int64), tl.num_programs(0).to(tl.int64)
    on_tape = tl.where(t < steps, row * steps + t, batch * steps + row)
    return records + tl.where(taped != 0, on_tape, 2 * row + t % 2) * P.pitch


@triton.jit
def sigmoid(a: tl.tensor) -> tl.tensor:
    return 1 / (1 + tl.exp(-a))


@triton.jit
def tanh(a: tl.tensor) -> tl.tensor:
    return 1 - 2 / (1 + tl.exp(2 * a))
