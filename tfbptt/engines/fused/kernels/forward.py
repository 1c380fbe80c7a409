"""The forward pass. Forced, it takes each product over a whole chunk; fed back, it cannot."""

from tfbptt.engines.fused.kernels import gates
from tfbptt.engines.fused.kernels.feedback import feed
from tfbptt.engines.fused.kernels.linking import kernel
from tfbptt.engines.fused.kernels.moves import drop, lay_out_lags, move, move_state
from tfbptt.engines.fused.kernels.products import pack, times
from tfbptt.engines.fused.kernels.simd import clear, copy
from tfbptt.engines.fused.layout import (
    GRU,
    LSTM,
    MINGRU,
    OPEN,
    STATELESS,
    Call,
    Level,
    Plan,
    Pointer,
    Tile,
)


@kernel
def pack_forward(call: Call, work: Pointer) -> None:
    plan, spec = call.plan, call.plan.spec
    clear(work, plan.ring)
    for d in range(spec.depth):
        level, weights = plan.levels[d], call.layers[d]
        pack(work, level.Ut, (weights.U, level.reads), spec.width, plan.gates, True)
        for gate in range(plan.gates):
            copy(work + level.b + gate * plan.padded, weights.b + gate * spec.width, spec.width)
        if level.Wt.k:
            pack(work, level.Wt, (weights.W, spec.width), spec.width, plan.gates, True)
        if spec.kind == GRU:
            copy(work + level.b_n + 2 * plan.padded, weights.b_n, spec.width)
    pack(work, plan.Vt, (call.V, spec.width), spec.outputs, 1, True)
    pack(work, plan.St, (call.S, plan.reads), spec.outputs, spec.skip, True)
    copy(work + plan.c, call.c, spec.outputs)


@kernel
def _layer(
    plan: Plan, level: Level, work: Pointer, records: Pointer, rows: int, steps: int
) -> None:
    pitch, kind = plan.pitch, plan.spec.kind
    u, drive = (records + level.u, pitch), (records + level.a, pitch)
    times(drive, (work + level.b, 0), u, steps * rows, work, level.Ut)
    if kind == STATELESS:
        gates.tanh_forward(plan, level, records, steps * rows)
        return
    if kind == MINGRU:
        gates.mingru_forward(plan, level, records, rows, steps)
        return
    for t in range(steps):
        now, before = records + t * rows * pitch, records + (t - 1) * rows * pitch
        a, h_before = (now + level.a, pitch), (before + level.h, pitch)
        if kind == GRU:
            past = work + plan.p
            times((past, 3 * plan.padded), (work + level.b_n, 0), h_before, rows, work, level.Wt)
            gates.gru_forward(plan, level, now, past, rows)
        else:
            times(a, a, h_before, rows, work, level.Wt)
            if kind == LSTM:
                gates.lstm_forward(plan, level, now, rows)
            else:
                gates.tanh_forward(plan, level, now, rows)


@kernel
def through_layers(
    call: Call, work: Pointer, records: Pointer, tile: Tile, t: int, steps: int
) -> None:
    """From u to the last layer's h, for `steps` steps from t on."""
    plan = call.plan
    for d in range(plan.spec.depth):
        level = plan.levels[d]
        _layer(plan, level, work, records, tile.rows, steps)
        if plan.spec.dropout:
            passed = (records + level.passed, plan.pitch)
            drop(call, d, passed, (records + level.h, plan.pitch), tile, t, steps)


@kernel
def forward_steps(
    call: Call, work: Pointer, records: Pointer, tile: Tile, t: int, steps: int
) -> None:
    """From x to o, for `steps` steps from t on."""
    plan, spec = call.plan, call.plan.spec
    pitch, rows, at = plan.pitch, tile.rows, tile.at + t
    if spec.head.loss:
        lay_out_lags(call, records, tile, t, steps, spec.head.known_lags)
    else:
        move(call.x + at * spec.inputs, tile.gap, (records, pitch), rows, steps, spec.inputs, True)
    if spec.rule != OPEN:
        fed = spec.lags * spec.outputs
        past = call.next_past + tile.first * fed
        move(past, 1, (records + spec.inputs, pitch), rows, 1, fed, True)
    through_layers(call, work, records, tile, t, steps)
    h = (records + plan.levels[spec.depth - 1].passed, pitch)
    if not spec.outputs:
        move(call.o + at * spec.width, tile.gap, h, rows, steps, spec.width, False)
        return
    o = (work + plan.o, plan.padded_outputs)
    times(o, (work + plan.c, 0), h, steps * rows, work, plan.Vt)
    if spec.skip:
        times(o, o, (records, pitch), steps * rows, work, plan.St)
    move(call.o + at * spec.outputs, tile.gap, o, rows, steps, spec.outputs, False)
    if spec.rule != OPEN:
        feed(call, records, o[0], tile, t)


@kernel
def forward_tile(call: Call, work: Pointer, tile: Tile) -> None:
    plan, spec, first, rows = call.plan, call.plan.spec, tile.first, tile.rows
    stride, row_size = rows * plan.pitch, (plan.lead + spec.steps) * plan.pitch
    tape = call.tape + first * row_size if spec.taped else work + plan.ring
    clear(tape, plan.lead * stride)
    for d in range(spec.depth):
        move_state(plan, call.state, d, (tape + plan.levels[d].h, plan.pitch), first, rows, True)
    fed = spec.lags * spec.outputs
    copy(call.next_past + first * fed, call.past + first * fed, rows * fed)

    at_once = plan.chunk if spec.rule == OPEN else 1
    slot = 0  # the steps on the tape, after its lead
    for t in range(0, spec.steps, at_once):
        if slot == plan.chunk and not spec.taped:
            copy(tape, tape + slot * stride, plan.lead * stride)
            slot = 0
        steps = min(at_once, spec.steps - t)
        forward_steps(call, work, tape + (plan.lead + slot) * stride, tile, t, steps)
        slot += steps

    for d in range(spec.depth):
        last = (tape + slot * stride + plan.levels[d].h, plan.pitch)
        move_state(plan, call.next_state, d, last, first, rows, False)
