"""The closed loop's forward kernel: `Loop.fed_back` for one sequence.

Matrices come transposed, so that neighbouring threads load neighbouring weights.
Shapes: B batch, T steps, H width, O outputs, L output lags, G gates, S state tensors.
"""

import triton
import triton.language as tl

from tfbptt.engines.triton.vectors import (
    copy,
    padded,
    product,
    read,
    read_if,
    record,
    sigmoid,
    tanh,
    write,
)


@triton.jit
def _gate(P: tl.constexpr, G: tl.constexpr, K: tl.constexpr, sources: tl.tuple) -> tl.tensor:
    """b + U u + W h for gate G: [H]."""
    b, u, U, h, W = sources
    H: tl.constexpr = P.width
    CARRIED: tl.constexpr = H if P.has_W else 0
    return product(P, H, P.gates * H, u, U + G * H, K, h, W + G * H, CARRIED, b + G * H)


@triton.jit
def _cell(
    P: tl.constexpr,
    K: tl.constexpr,
    sources: tl.tuple,
    b_n: tl.tensor,
    gates: tl.tensor,
    next_state: tl.tensor,
) -> tl.tensor:
    """A layer's step on u [K]: writes its gates and its next state, and gives h [H]."""
    b, u, U, state, W = sources
    H: tl.constexpr = P.width
    if P.cell == "LSTM":
        c = read(state + H, H)
        i = sigmoid(_gate(P, 0, K, sources))
        f = sigmoid(_gate(P, 1, K, sources))
        g = tanh(_gate(P, 2, K, sources))
        o = sigmoid(_gate(P, 3, K, sources))
        c = f * c + i * g
        h = o * tanh(c)
        write(gates, i, H)
        write(gates + H, f, H)
        write(gates + 2 * H, g, H)
        write(gates + 3 * H, o, H)
        write(next_state + H, c, H)
    elif P.cell == "GRU":
        r = sigmoid(_gate(P, 0, K, sources))
        z = sigmoid(_gate(P, 1, K, sources))
        past_n = product(P, H, 3 * H, state, W + 2 * H, H, plus=b_n)
        n = tanh(product(P, H, 3 * H, u, U + 2 * H, K, plus=b + 2 * H) + r * past_n)
        h = n + z * (read(state, H) - n)
        write(gates, r, H)
        write(gates + H, z, H)
        write(gates + 2 * H, n, H)
        write(gates + 3 * H, past_n, H)
    elif P.cell == "MinGRU":
        z, c = sigmoid(_gate(P, 0, K, sources)), _gate(P, 1, K, sources)
        h = (1 - z) * read(state, H) + z * c
        write(gates, z, H)
        write(gates + H, c, H)
    else:
        h = tanh(_gate(P, 0, K, sources))
        write(gates, h, H)
    if P.states:
        write(next_state, h, H)
    return h


@triton.jit
def _soft(P: tl.constexpr, o: tl.tensor) -> tl.tensor:
    """The probabilities of o [O], whose gradient a hard rule takes too; for numbers, o itself."""
    if P.rule == "softmax" or P.rule == "argmax":
        o = tl.where(tl.arange(0, padded(P.outputs)) < P.outputs, o, -float("inf"))
        o = tl.exp(o - tl.max(o, 0))
        o = o / tl.sum(o, 0)
    elif P.rule == "sigmoid" or P.rule == "threshold":
        o = sigmoid(o)
    return o


@triton.jit
def _rule(P: tl.constexpr, o: tl.tensor, soft: tl.tensor) -> tl.tensor:
    """`FEEDBACK_RULES[P.rule]` of o [O]."""
    n = tl.arange(0, padded(P.outputs))
    if P.rule == "argmax":
        # As in torch: the first of the largest, and NaN is larger than any number.
        o = tl.where(n < P.outputs, tl.where(o == o, o, float("inf")), -float("inf"))
        soft = (n == tl.min(tl.where(o == tl.max(o, 0), n, P.outputs), 0)).to(o.dtype)
    elif P.rule == "threshold":
        soft = (o > 0).to(o.dtype)
    return soft


@triton.jit(do_not_specialize=["steps", "taped", "dropout", "noisy", "forced", "restores"])
def forward(
    P: tl.constexpr,
    tape: tl.tensor,
    o: tl.tensor,  # [B, T, O]
    next_state: tl.tensor,
    next_past: tl.tensor,
    state: tl.tensor,  # [B, depth, S, H]
    past: tl.tensor,  # [B, L, O]
    U: tl.tuple,  # for each layer; of the first, only the part that reads the past
    W: tl.tuple,
    b: tl.tuple,  # the first is [B, T, G*H], and holds the part of U that reads x
    b_n: tl.tuple,
    V: tl.tensor,
    S: tl.tensor,  # the part that reads the past
    c: tl.tensor,  # with a skip path it is [B, T, O], and holds the part of S that reads x
    keep: tl.tensor,
    noise: tl.tensor,
    truth: tl.tensor,
    weight: tl.tensor,
    steps: tl.tensor,
    taped: tl.tensor,
    dropout: tl.tensor,
    noisy: tl.tensor,
    forced: tl.tensor,
    restores: tl.tensor,  # whether the truth has all lags
) -> None:
    H: tl.constexpr = P.width
    OUT: tl.constexpr = P.outputs
    DEPTH: tl.constexpr = P.depth
    STATE: tl.constexpr = DEPTH * P.states * H
    row, t = tl.program_id(0).to(tl.int64), steps * 0
    now = record(P, tape, t, steps, taped)
    copy(now, past + row * P.past, P.past)
    copy(now + P.state_at, state + row * STATE, STATE)
    tl.debug_barrier()
    while t < steps:
        at, ahead = row * steps + t, record(P, tape, t + 1, steps, taped)
        # These come from distant memory. Asked for now, they arrive while the layers work.
        o_t = read(c + at * (OUT if P.skip else 0), OUT)
        noise_t = read_if(noisy, noise + at * OUT, OUT, 0)
        true = truth + at * (OUT + restores * (P.past - OUT))
        truth_t = read_if(forced, true, OUT, 0)
        weight_t = tl.load(weight + at, forced != 0, 0)
        u = now
        for level in tl.static_range(DEPTH):
            kept = read_if(dropout, keep + (at * DEPTH + level) * H, H, 1)
            gates = now + (P.layers_at + level * P.layer_pitch)
            state_at = P.state_at + level * P.states * H
            drive = b[level] + at * (P.gates * H if level == 0 else 0)
            sources = (drive, u, U[level], now + state_at, W[level])
            h = _cell(P, P.past if level == 0 else H, sources, b_n[level], gates, ahead + state_at)
            u = gates + P.output_at
            write(u, h * kept, H)
            tl.debug_barrier()
        o_t += product(P, OUT, OUT, u, V, H, now, S, P.past if P.skip else 0)
        if P.past:
            soft = _soft(P, o_t + noise_t)
            own = _rule(P, o_t + noise_t, soft)
            write(ahead, weight_t * truth_t + (1 - weight_t) * own, OUT)
            older = tl.where((restores != 0) & (weight_t != 0), true + OUT, now)
            copy(ahead + OUT, older, P.past - OUT)
            write(now + P.rule_at, soft, OUT)
        write(o + at * OUT, o_t, OUT)
        tl.debug_barrier()
        t, now = t + 1, ahead
    copy(next_past + row * P.past, now, P.past)
    copy(next_state + row * STATE, now + P.state_at, STATE)
