"""The backward pass: the chain step by step, then the parameters' gradients chunk by chunk."""

from tfbptt.engines.fused.kernels import gates
from tfbptt.engines.fused.kernels.feedback import feed_backward, shift_backward
from tfbptt.engines.fused.kernels.linking import kernel
from tfbptt.engines.fused.kernels.moves import drop, move, move_state
from tfbptt.engines.fused.kernels.products import Strided, add_outer, pack, times
from tfbptt.engines.fused.kernels.simd import clear, copy, given, lanes, load, out_of_line, store
from tfbptt.engines.fused.layout import (
    GRU,
    LSTM,
    MINGRU,
    STATELESS,
    Call,
    Level,
    Plan,
    Pointer,
    Tile,
)


@kernel
def pack_backward(call: Call, work: Pointer) -> None:
    plan, spec = call.plan, call.plan.spec
    clear(work, plan.backward_size)
    work[plan.one] = 1
    for d in range(spec.depth):
        level, weights = plan.levels[d], call.layers[d]
        needed = weights.U + (0 if d else plan.first_read)
        pack(work, level.U, (needed, level.reads), spec.width, plan.gates, False)
        if level.W.k:
            pack(work, level.W, (weights.W, spec.width), spec.width, plan.gates, False)
    pack(work, plan.V, (call.V, spec.width), spec.outputs, 1, False)
    pack(work, plan.S, (call.S + plan.first_read, plan.reads), spec.outputs, spec.skip, False)


@kernel
def _layer(
    plan: Plan, level: Level, work: Pointer, records: Pointer, grads: Pointer, rows: int, steps: int
) -> None:
    """From the gradient at h to that at the drive, last step first."""
    kind = plan.spec.kind
    if kind == STATELESS:
        gates.tanh_backward(plan, level, records, grads, work, steps * rows)
        return
    if kind == MINGRU:
        gates.mingru_backward(plan, level, records, grads, work, rows, steps)
        return
    carry = (work + level.carry, 2 * plan.padded)
    for t in range(steps - 1, -1, -1):
        now, grad = records + t * rows * plan.pitch, grads + t * rows * plan.grad_pitch
        if kind == GRU:
            gates.gru_backward(plan, level, now, grad, carry[0], rows)
        elif kind == LSTM:
            gates.lstm_backward(plan, level, now, grad, carry[0], rows)
        else:
            gates.tanh_backward(plan, level, now, grad, carry[0], rows)
        start = carry if kind == GRU else (work, 0)
        times(carry, start, (grad + level.dp, plan.grad_pitch), rows, work, level.W)


@kernel
def _steps(
    call: Call, work: Pointer, records: Pointer, grads: Pointer, tile: Tile, t: int, steps: int
) -> None:
    """From the gradient at o to that at u, for `steps` steps from t on."""
    plan, spec, rows = call.plan, call.plan.spec, tile.rows
    pitch, count, zeros = plan.grad_pitch, steps * rows, (work, 0)
    do, dh, du = (grads + plan.do, pitch), (grads + plan.dh, pitch), (grads + plan.du, pitch)
    if spec.outputs:
        times(dh, zeros, do, count, work, plan.V)
    for d in range(spec.depth - 1, -1, -1):
        level = plan.levels[d]
        if spec.dropout:
            drop(call, d, dh, dh, tile, t, steps)
        _layer(plan, level, work, records, grads, rows, steps)
        times(dh if d else du, zeros, (grads + level.da, pitch), count, work, level.U)
    if spec.skip:
        times(du, du, do, count, work, plan.S)


@kernel
def _add_to_sums(
    plan: Plan, work: Pointer, records: Pointer, grads: Pointer, rows: int, steps: int
) -> None:
    """Each parameter's gradient is a sum of outer products, one for every row and step."""
    spec, count, ones = plan.spec, steps * rows, (work + plan.one, 0)
    H, drive, sums = plan.padded, plan.gates * plan.padded, work + plan.sums
    for d in range(spec.depth):
        level = plan.levels[d]
        da, dp = (grads + level.da, plan.grad_pitch), (grads + level.dp, plan.grad_pitch)
        u = (records + level.u, plan.pitch)
        add_outer((sums + level.dUt, drive), u, da, count, level.reads, drive)
        add_outer((sums + level.db, 0), ones, da, count, 1, drive)
        if level.W.k:
            h_before = (records + (level.h - rows * plan.pitch), plan.pitch)
            add_outer((sums + level.dW, H), dp, h_before, count, level.W.k, H)
        if spec.kind == GRU:
            add_outer((sums + level.db_n, 0), ones, (dp[0] + 2 * H, dp[1]), count, 1, H)
    do = (grads + plan.do, plan.grad_pitch)
    h = (records + plan.levels[spec.depth - 1].passed, plan.pitch)
    add_outer((sums + plan.dV, H), do, h, count, spec.outputs, H)
    add_outer((sums + plan.dc, 0), ones, do, count, 1, spec.outputs)
    if spec.skip:
        dSt = (sums + plan.dSt, plan.padded_outputs)
        add_outer(dSt, (records, plan.pitch), do, count, plan.reads, spec.outputs)


@kernel
def _chunk(
    call: Call, work: Pointer, records: Pointer, tile: Tile, t: int, steps: int, read_out: bool
) -> None:
    """Unless the steps were `read_out`, they were forced and gave states alone."""
    plan, spec, rows = call.plan, call.plan.spec, tile.rows
    grads, pitch, at = work + plan.grads, plan.grad_pitch, tile.at + t
    chained = plan.chained != 0 and read_out
    top, count = (plan.do, spec.outputs) if spec.outputs else (plan.dh, spec.width)
    if given(call.o) and read_out:
        move(call.o + at * count, tile.gap, (grads + top, pitch), rows, steps, count, True)
    else:
        clear(grads, steps * rows * pitch)
    at_once = 1 if chained else steps
    for s in range(steps - at_once, -1, -at_once):
        now, grad = records + s * rows * plan.pitch, grads + s * rows * pitch
        if chained:
            feed_backward(call, now, grad, work + plan.dpast, tile, t + s)
        _steps(call, work, now, grad, tile, t + s, at_once)
        if chained:
            shift_backward(call, grad, work + plan.dpast, tile, t + s)
    if spec.x_grad:
        du = (grads + plan.du, pitch)
        move(call.x + at * spec.inputs, tile.gap, du, rows, steps, spec.inputs, False)
    _add_to_sums(plan, work, records, grads, rows, steps)


@kernel
def backward_steps(
    call: Call, work: Pointer, records: Pointer, tile: Tile, start: int, steps: int, read_out: bool
) -> None:
    """Over `steps` steps from `start` on, the last chunk first. `records` are the first step's."""
    chunk, stride = call.plan.chunk, tile.rows * call.plan.pitch
    for t in range((steps - 1) // chunk * chunk, -1, -chunk):
        size = min(chunk, steps - t)
        _chunk(call, work, records + t * stride, tile, start + t, size, read_out)


@kernel
def backward_tile(call: Call, work: Pointer, tile: Tile) -> None:
    plan, spec, first, rows = call.plan, call.plan.spec, tile.first, tile.rows
    fed, dpast = spec.lags * spec.outputs, work + plan.dpast
    for d in range(spec.depth):
        carry = (work + plan.levels[d].carry, 2 * plan.padded)
        clear(carry[0], plan.lead * rows * carry[1])
        if given(call.next_state):
            move_state(plan, call.next_state, d, carry, first, rows, True)
    if given(call.next_past):
        copy(dpast, call.next_past + first * fed, rows * fed)
    else:
        clear(dpast, rows * fed)

    tape = call.tape + first * (plan.lead + spec.steps) * plan.pitch
    records = tape + plan.lead * rows * plan.pitch
    backward_steps(call, work, records, tile, 0, spec.steps, True)

    if given(call.state):
        for d in range(spec.depth):
            carry = (work + plan.levels[d].carry, 2 * plan.padded)
            move_state(plan, call.state, d, carry, first, rows, False)
    if spec.past_grad:
        copy(call.past + first * fed, dpast, rows * fed)


@kernel
def _unpack(target: Pointer, sums: Strided, width: int, blocks: int, columns: int) -> None:
    """Writes a gradient [blocks * width, columns] without its padding, if it is wanted."""
    out_of_line()
    if not given(target):
        return
    padded = (width + lanes(target) - 1) // lanes(target) * lanes(target)
    for gate in range(blocks):
        for unit in range(width):
            row = target + (gate * width + unit) * columns
            source = sums[0] + (gate * padded + unit) * sums[1]
            for j in range(columns):
                row[j] = source[j * sums[2]]


@kernel
def write_gradients(call: Call) -> None:
    """Adds the shards' sums in their own order, so that the threads' order changes no bit."""
    plan, spec, work = call.plan, call.plan.spec, call.workspace
    for shard in range(1, plan.shards):
        other = work + shard * plan.backward_size
        for j in range(plan.sums, plan.backward_size, lanes(work)):
            store(work + j, load(work + j) + load(other + j))
    blocks, sums = plan.gates, work + plan.sums
    for d in range(spec.depth):
        level, weights = plan.levels[d], call.layers[d]
        dUt = (sums + level.dUt, 1, blocks * plan.padded)
        _unpack(weights.dU, dUt, spec.width, blocks, level.reads)
        _unpack(weights.db, (sums + level.db, 1, 1), spec.width, blocks, 1)
        _unpack(weights.dW, (sums + level.dW, plan.padded, 1), spec.width, blocks, spec.width)
        _unpack(weights.db_n, (sums + level.db_n, 1, 1), spec.width, 1, 1)
    _unpack(call.dV, (sums + plan.dV, plan.padded, 1), spec.outputs, 1, spec.width)
    _unpack(call.dc, (sums + plan.dc, 1, 1), spec.outputs, 1, 1)
    _unpack(call.dS, (sums + plan.dSt, 1, plan.padded_outputs), spec.outputs, 1, plan.reads)
