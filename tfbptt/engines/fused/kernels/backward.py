"""The backward pass: the chain step by step, then the parameters' gradients chunk by chunk."""

from tfbptt.engines.fused.kernels.feedback import feed_backward, shift_backward
from tfbptt.engines.fused.kernels.gates import (
    gru_backward,
    lstm_backward,
    mingru_backward,
    tanh_backward,
)
from tfbptt.engines.fused.kernels.linking import kernel
from tfbptt.engines.fused.kernels.moves import drop, move, move_state, rows_of
from tfbptt.engines.fused.kernels.products import Strided, add_outer, pack, times
from tfbptt.engines.fused.kernels.simd import clear, copy, given, lanes, load, out_of_line, store
from tfbptt.engines.fused.kernels.structs import claim, finish
from tfbptt.engines.fused.plan import GRU, LSTM, MINGRU, STATELESS, Call, Level, Plan, Pointer


@kernel
def pack_backward(call: Call, work: Pointer) -> None:
    plan, of = call.plan, call.plan.of
    clear(work, plan.backward_size)
    work[plan.one] = 1
    for d in range(of.depth):
        level, weights = plan.levels[d], call.layers[d]
        needed = weights.U + (0 if d else plan.first_read)
        pack(work, level.U, (needed, level.reads), of.width, plan.gates, False)
        if level.W.k:
            pack(work, level.W, (weights.W, of.width), of.width, plan.gates, False)
    pack(work, plan.V, (call.V, of.width), of.outputs, 1, False)
    pack(work, plan.S, (call.S + plan.first_read, plan.reads), of.outputs, of.skip, False)


@kernel
def _layer(
    plan: Plan, level: Level, work: Pointer, records: Pointer, grads: Pointer, rows: int, steps: int
) -> None:
    """From the gradient at h to that at the drive, last step first."""
    kind = plan.of.kind
    if kind == STATELESS:
        tanh_backward(plan, level, records, grads, work, steps * rows)
        return
    carry = (work + level.carry, 2 * plan.padded)
    if kind == MINGRU:
        mingru_backward(plan, level, records, grads, carry[0], rows, steps)
        return
    for t in range(steps - 1, -1, -1):
        now, before = records + t * rows * plan.pitch, records + (t - 1) * rows * plan.pitch
        grad = grads + t * rows * plan.grad_pitch
        if kind == GRU:
            gru_backward(plan, level, now, before, grad, carry[0], rows)
        elif kind == LSTM:
            lstm_backward(plan, level, now, before, grad, carry[0], rows)
        else:
            tanh_backward(plan, level, now, grad, carry[0], rows)
        start = carry if kind == GRU else (work, 0)
        times(carry, start, (grad + level.dp, plan.grad_pitch), rows, work, level.W)


@kernel
def _steps(
    call: Call, work: Pointer, records: Pointer, grads: Pointer, at: int, rows: int, steps: int
) -> None:
    """From the gradient at o to that at u. `at` is the first step's place in [B, T]."""
    plan, of = call.plan, call.plan.of
    pitch, count, zeros = plan.grad_pitch, steps * rows, (work, 0)
    do, dh, du = (grads + plan.do, pitch), (grads + plan.dh, pitch), (grads + plan.du, pitch)
    if of.outputs:
        times(dh, zeros, do, count, work, plan.V)
    for d in range(of.depth - 1, -1, -1):
        level = plan.levels[d]
        if of.dropout:
            drop(call, d, dh, dh, at, rows, steps)
        _layer(plan, level, work, records, grads, rows, steps)
        times(dh if d else du, zeros, (grads + level.da, pitch), count, work, level.U)
    if of.skip:
        times(du, du, do, count, work, plan.S)


@kernel
def _add_to_sums(
    plan: Plan, work: Pointer, records: Pointer, grads: Pointer, rows: int, steps: int
) -> None:
    """Each parameter's gradient is a sum of outer products, one for every row and step."""
    of, count, ones = plan.of, steps * rows, (work + plan.one, 0)
    H, drive = plan.padded, plan.gates * plan.padded
    for d in range(of.depth):
        level = plan.levels[d]
        da, dp = (grads + level.da, plan.grad_pitch), (grads + level.dp, plan.grad_pitch)
        u = (records + level.u, plan.pitch)
        add_outer((work + level.dUt, drive), u, da, count, level.reads, drive)
        add_outer((work + level.db, 0), ones, da, count, 1, drive)
        if level.W.k:
            h_before = (records + (level.h - rows * plan.pitch), plan.pitch)
            add_outer((work + level.dW, H), dp, h_before, count, level.W.k, H)
        if of.kind == GRU:
            add_outer((work + level.db_n, 0), ones, (dp[0] + 2 * H, dp[1]), count, 1, H)
    do = (grads + plan.do, plan.grad_pitch)
    h = (records + plan.levels[of.depth - 1].passed, plan.pitch)
    add_outer((work + plan.dV, H), do, h, count, of.outputs, H)
    add_outer((work + plan.dc, 0), ones, do, count, 1, of.outputs)
    if of.skip:
        sums = (work + plan.dSt, plan.padded_outputs)
        add_outer(sums, (records, plan.pitch), do, count, plan.reads, of.outputs)


@kernel
def backward_chunk(
    call: Call, work: Pointer, records: Pointer, first: int, rows: int, t: int, steps: int
) -> None:
    plan, of = call.plan, call.plan.of
    grads, pitch, at = work + plan.grads, plan.grad_pitch, first * of.steps + t
    top, count = (plan.do, of.outputs) if of.outputs else (plan.dh, of.width)
    if given(call.o):
        move(call.o + at * count, of.steps, (grads + top, pitch), rows, steps, count, True)
    else:
        clear(grads, steps * rows * pitch)
    span = 1 if plan.chained else steps
    for s in range(steps - span, -1, -span):
        now, grad = records + s * rows * plan.pitch, grads + s * rows * pitch
        if plan.chained:
            feed_backward(call, now, grad, work + plan.dpast, first, rows, t + s)
        _steps(call, work, now, grad, at + s, rows, span)
        if plan.chained:
            shift_backward(call, grad, work + plan.dpast, first, rows, t + s)
    if of.x_grad:
        du = (grads + plan.du, pitch)
        move(call.x + at * of.inputs, of.steps, du, rows, steps, of.inputs, False)
    _add_to_sums(plan, work, records, grads, rows, steps)


@kernel
def _tile(call: Call, work: Pointer, first: int, rows: int) -> None:
    plan, of = call.plan, call.plan.of
    fed, dpast = of.lags * of.outputs, work + plan.dpast
    for d in range(of.depth):
        carry = (work + plan.levels[d].carry, 2 * plan.padded)
        clear(carry[0], plan.lead * rows * carry[1])
        if given(call.next_state):
            move_state(plan, call.next_state, d, carry, first, rows, True)
    if given(call.next_past):
        copy(dpast, call.next_past + first * fed, rows * fed)
    else:
        clear(dpast, rows * fed)

    tape = call.tape + first * (plan.lead + of.steps) * plan.pitch
    for t in range((of.steps - 1) // plan.chunk * plan.chunk, -1, -plan.chunk):
        records = tape + (plan.lead + t) * rows * plan.pitch
        backward_chunk(call, work, records, first, rows, t, min(plan.chunk, of.steps - t))

    if given(call.state):
        for d in range(of.depth):
            carry = (work + plan.levels[d].carry, 2 * plan.padded)
            move_state(plan, call.state, d, carry, first, rows, False)
    if of.past_grad:
        copy(call.past + first * fed, dpast, rows * fed)


@kernel
def _unpack(target: Pointer, sums: Strided, width: int, gates: int, columns: int) -> None:
    """Writes a gradient [gates * width, columns] without its padding, if it is wanted."""
    out_of_line()
    if not given(target):
        return
    padded = (width + lanes(target) - 1) // lanes(target) * lanes(target)
    for gate in range(gates):
        for unit in range(width):
            row = target + (gate * width + unit) * columns
            source = sums[0] + (gate * padded + unit) * sums[1]
            for j in range(columns):
                row[j] = source[j * sums[2]]


@kernel
def write_gradients(call: Call) -> None:
    """Adds the shares' sums in their own order, so that the threads' order changes no bit."""
    plan, of, work = call.plan, call.plan.of, call.workspace
    for share in range(1, plan.shares):
        other = work + share * plan.backward_size
        for j in range(plan.sums, plan.backward_size, lanes(work)):
            store(work + j, load(work + j) + load(other + j))
    gates = plan.gates
    for d in range(of.depth):
        level, weights = plan.levels[d], call.layers[d]
        dUt = (work + level.dUt, 1, gates * plan.padded)
        _unpack(weights.dU, dUt, of.width, gates, level.reads)
        _unpack(weights.db, (work + level.db, 1, 1), of.width, gates, 1)
        _unpack(weights.dW, (work + level.dW, plan.padded, 1), of.width, gates, of.width)
        _unpack(weights.db_n, (work + level.db_n, 1, 1), of.width, 1, 1)
    _unpack(call.dV, (work + plan.dV, plan.padded, 1), of.outputs, 1, of.width)
    _unpack(call.dc, (work + plan.dc, 1, 1), of.outputs, 1, 1)
    _unpack(call.dS, (work + plan.dSt, 1, plan.padded_outputs), of.outputs, 1, plan.reads)


def backward(call: Call) -> None:
    """Every thread runs this, and takes shares until none is left."""
    plan = call.plan
    share = claim(call)
    while share < plan.shares:
        work = call.workspace + share * plan.backward_size
        pack_backward(call, work)
        start, stop = rows_of(plan, share)
        for first in range(start, stop, plan.tile):
            _tile(call, work, first, min(plan.tile, stop - first))
        if finish(call) == plan.shares - 1:
            write_gradients(call)
        share = claim(call)
