"""The closed loop's backward kernel: from the last step of one sequence to its first.

It gives the gradient at every gate and output. Those of the weights are products of these with
the tape, and need no loop. A name that starts with d is a gradient, or the address of one.
Shapes: B batch, T steps, H width, O outputs, L output lags, G gates, S state tensors.
"""

import triton
import triton.language as tl

from tfbptt.engines.triton.vectors import copy, padded, product, read, read_if, record, tanh, write


@triton.jit
def _cell(
    P: tl.constexpr,
    dh: tl.tensor,
    W: tl.tensor,
    gates: tl.tensor,
    state: tl.tensor,
    dgates: tl.tensor,
    dstate: tl.tensor,
    dnext_state: tl.tensor,
) -> None:
    """dh [H] from above gives the gradients at the gates and, after a barrier, at the state."""
    H: tl.constexpr = P.width
    if P.states:
        dh += read(dnext_state, H)
    if P.cell == "LSTM":
        i, f = read(gates, H), read(gates + H, H)
        g, o = read(gates + 2 * H, H), read(gates + 3 * H, H)
        c = read(state + H, H)
        squashed = tanh(f * c + i * g)
        dc = read(dnext_state + H, H) + dh * o * (1 - squashed * squashed)
        write(dgates, dc * g * i * (1 - i), H)
        write(dgates + H, dc * c * f * (1 - f), H)
        write(dgates + 2 * H, dc * i * (1 - g * g), H)
        write(dgates + 3 * H, dh * squashed * o * (1 - o), H)
        write(dstate + H, dc * f, H)
    elif P.cell == "GRU":
        r, z = read(gates, H), read(gates + H, H)
        n, past_n = read(gates + 2 * H, H), read(gates + 3 * H, H)
        h = read(state, H)
        dn = dh * (1 - z) * (1 - n * n)
        write(dgates, dn * past_n * r * (1 - r), H)
        write(dgates + H, dh * (h - n) * z * (1 - z), H)
        write(dgates + 2 * H, dn, H)
        write(dgates + 3 * H, dn * r, H)
    elif P.cell == "MinGRU":
        z, c = read(gates, H), read(gates + H, H)
        write(dgates, dh * (c - read(state, H)) * z * (1 - z), H)
        write(dgates + H, dh * z, H)
        write(dstate, dh * (1 - z), H)
    else:
        h = read(gates, H)
        write(dgates, dh * (1 - h * h), H)
    tl.debug_barrier()
    if P.cell == "GRU":
        through_W = product(P, H, H, dgates, W, 2 * H, dgates + 3 * H, W + 2 * H * H, H)
        write(dstate, dh * z + through_W, H)
    elif P.has_W:
        write(dstate, product(P, H, H, dgates, W, P.gates * H), H)


@triton.jit
def _past(
    P: tl.constexpr,
    N: tl.constexpr,
    start: tl.tensor,
    R: tl.tensor,
    S: tl.tensor,
    dnow: tl.tensor,
    dlater: tl.tensor,
    kept: tl.tensor,
) -> None:
    """The gradient at N entries of the past: each was read, and was one lag older a step later
    if it was `kept`."""
    older = start + P.outputs + tl.arange(0, padded(N))
    shifted = tl.load(dlater + older, (older < P.past) & kept, 0)
    dgates, do = dnow + P.layers_at, dnow + P.rule_at
    SKIPPED: tl.constexpr = P.outputs if P.skip else 0
    found = product(P, N, P.past, dgates, R + start, P.gates * P.width, do, S + start, SKIPPED)
    write(dnow + start, shifted + found, N)


_FLAGS = ["detached", "restores", "dropout", "forced", "from_o", "from_state", "from_past"]


@triton.jit(do_not_specialize=["steps", *_FLAGS])
def backward(
    P: tl.constexpr,
    tape: tl.tensor,
    dtape: tl.tensor,
    do: tl.tensor,  # [B, T, O]
    dnext_state: tl.tensor,
    dnext_past: tl.tensor,
    dstate: tl.tensor,  # [B, depth, S, H]
    dpast: tl.tensor,  # [B, L, O]
    U: tl.tuple,  # for each layer; of the first, only the part that reads the past
    W: tl.tuple,
    V: tl.tensor,
    S: tl.tensor,  # the part that reads the past
    keep: tl.tensor,
    weight: tl.tensor,
    steps: tl.tensor,
    detached: tl.tensor,
    restores: tl.tensor,
    dropout: tl.tensor,
    forced: tl.tensor,
    from_o: tl.tensor,  # whether the loss depends on that result
    from_state: tl.tensor,
    from_past: tl.tensor,
) -> None:
    H: tl.constexpr = P.width
    OUT: tl.constexpr = P.outputs
    DEPTH: tl.constexpr = P.depth
    STATE: tl.constexpr = DEPTH * P.states * H
    BLOCK: tl.constexpr = 128  # of the past, which may be far longer than a vector can be
    WHOLE: tl.constexpr = P.past // BLOCK * BLOCK
    row, t = tl.program_id(0).to(tl.int64), steps
    dlater = record(P, dtape, t, steps)
    copy(dlater, dnext_past + row * P.past, P.past, from_past)
    copy(dlater + P.state_at, dnext_state + row * STATE, STATE, from_state)
    tl.debug_barrier()
    while t > 0:
        t -= 1
        at = row * steps + t
        now, dnow = tape + at * P.pitch, dtape + at * P.pitch
        do_t = read_if(from_o, do + at * OUT, OUT, 0)
        weight_t = tl.load(weight + at, forced != 0, 0)
        shifts = (restores == 0) | (weight_t == 0)
        if P.past > 0:
            down = (1 - weight_t) * read(dlater, OUT)
            if P.rule == "softmax" or P.rule == "argmax":
                own = read(now + P.rule_at, OUT)
                down = own * (down - tl.sum(down * own, 0))
            elif P.rule == "sigmoid" or P.rule == "threshold":
                own = read(now + P.rule_at, OUT)
                down *= own * (1 - own)
            do_t += tl.where(detached != 0, 0, down)
        dabove = dnow + P.rule_at
        write(dabove, do_t, OUT)
        tl.debug_barrier()
        for level in tl.static_range(DEPTH - 1, -1, -1):
            kept = read_if(dropout, keep + (at * DEPTH + level) * H, H, 1)
            if level == DEPTH - 1:
                dh = product(P, H, H, dabove, V, OUT)
            else:
                dh = product(P, H, H, dabove, U[level + 1], P.gates * H)
            gates_at = P.layers_at + level * P.layer_pitch
            state_at = P.state_at + level * P.states * H
            dabove = dnow + gates_at
            _cell(
                P,
                dh * kept,
                W[level],
                now + gates_at,
                now + state_at,
                dabove,
                dnow + state_at,
                dlater + state_at,
            )
        for start in range(0, WHOLE, BLOCK):
            _past(P, BLOCK, start, U[0], S, dnow, dlater, shifts)
        if P.past > WHOLE:
            _past(P, P.past - WHOLE, WHOLE, U[0], S, dnow, dlater, shifts)
        tl.debug_barrier()
        dlater = dnow
    copy(dpast + row * P.past, dlater, P.past)
    copy(dstate + row * STATE, dlater + P.state_at, STATE)
